"""The teacher's vote: one function, four back ends."""

from tabs_kernels.vote.api import vote
from tabs_kernels.vote.problem import Votes

__all__ = ["Votes", "vote"]
