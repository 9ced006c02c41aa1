"""Putting a trained tagger to use."""
