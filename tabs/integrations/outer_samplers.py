"""Finds out how the samplers around ours batch and skip its indices.

Accelerate's `skip_first_batches` tells the sampler inside it nothing, so they are looked up among its callers.
"""

import inspect
from dataclasses import dataclass

from torch.utils.data import BatchSampler, Sampler


@dataclass(frozen=True)
class OuterSamplers:
    per_step: int = 0  # indices, for all the processes that Accelerate deals them to; 0 if unknown
    drops_last: bool = False
    skipped_steps: int = 0

    @classmethod
    def around(cls, sampler: object) -> "OuterSamplers":
        """For the sampler's own `__iter__` or `__len__` to call."""
        frame, owners = inspect.currentframe(), []
        while frame and (frame := frame.f_back) and isinstance(owner := frame.f_locals.get("self"), Sampler):
            if owner is not sampler and owner not in owners:
                owners.append(owner)
        skipped = sum(getattr(owner, "skip_batches", 0) for owner in owners)
        if not owners or type(owners[0]) is not BatchSampler:
            return cls(skipped_steps=skipped)
        shares = [getattr(owner, "num_processes", 1) for owner in owners if not getattr(owner, "split_batches", False)]
        return cls(owners[0].batch_size * max(shares), owners[0].drop_last, skipped)
