"""Runs a transformers token classifier on packed tokens: the sentences end to end, with no padding."""
