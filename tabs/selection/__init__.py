"""The teacher, the policies and the Selector."""
