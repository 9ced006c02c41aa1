"""Our own training loop, and the run folder that it writes."""
