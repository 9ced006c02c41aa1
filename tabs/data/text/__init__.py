"""Raw text: its words, their parts, its sentences, and spans of its characters."""
