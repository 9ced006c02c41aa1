"""The linear-chain CRF: the log-partition with its gradient, marginals and best paths. Four back ends."""

from tabs_kernels.crf.api import best_paths, log_partition, marginals
from tabs_kernels.crf.problem import Potentials

__all__ = ["Potentials", "best_paths", "log_partition", "marginals"]
