"""What `tabs bench` and `make bench` run: a plan goes through pytest-benchmark, and comes out as tables and a page."""
