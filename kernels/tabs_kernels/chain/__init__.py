"""Linear chains: the log-partition with its gradient, marginals and best paths. Four back ends."""

from tabs_kernels.chain.api import best_paths, log_partition, marginals
from tabs_kernels.chain.problem import Chain

__all__ = ["Chain", "best_paths", "log_partition", "marginals"]
