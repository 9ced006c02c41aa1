"""The suites that `tabs bench` and `pytest bench` run, and the Trainer script that `tabs demo` times."""
