"""From a path to bytes and text, within the limits."""
