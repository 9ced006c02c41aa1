"""What all formats with columns share: which column holds what."""
