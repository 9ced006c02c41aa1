"""The training, dev and test sets of a run."""
