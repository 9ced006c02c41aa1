"""Looks after a run's folder: its checkpoints, its model and its logs. The loop knows nothing of it."""
