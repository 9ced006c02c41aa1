"""Raw text, its words and its sentences."""
