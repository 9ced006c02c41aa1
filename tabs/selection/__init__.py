"""The teacher, and the policies that choose each epoch's sentences."""
