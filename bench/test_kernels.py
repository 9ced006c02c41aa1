"""The suites lie in the package, so that `tabs bench` has them too. conftest.py says what they are timed on."""

from tabs.benchmarks.crf_suite import test_crf
from tabs.benchmarks.vote_suite import test_vote

__all__ = ["test_crf", "test_vote"]
