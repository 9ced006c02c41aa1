"""What all formats with records share: their fields, their spans, and each tool's marks."""
