"""Students, and the tagger that is built on one."""
