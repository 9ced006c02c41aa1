"""What the selector asks Accelerate, which it never imports."""

import sys
from typing import Any, NamedTuple

from torch.utils.data import BatchSampler


class Batching(NamedTuple):
    """What a prepared loader does with a sampler's items. The defaults stand for any other loader."""

    items_per_step: int = 0  # in all processes together
    drops_last: bool = False
    skipped_steps: int = 0


def accelerate_is_running() -> bool:
    state = sys.modules.get("accelerate.state")
    return state is not None and state.is_initialized()


def batching_of(sampler: object) -> Batching:
    """`skip_first_batches` tells the sampler nothing, but Accelerate knows which prepared loader is being read."""
    loader = sys.modules["accelerate.state"].GradientState().active_dataloader if accelerate_is_running() else None
    wrapper: Any = getattr(loader, "batch_sampler", None)
    skipped_steps, processes = 0, 1
    while hasattr(wrapper, "batch_sampler"):  # one that skips batches, or one that deals them to the processes
        skipped_steps += getattr(wrapper, "skip_batches", 0)
        if not getattr(wrapper, "split_batches", True):
            processes = wrapper.num_processes
        wrapper = wrapper.batch_sampler
    if wrapper is sampler:
        return Batching(1, False, skipped_steps)
    if type(wrapper) is BatchSampler and wrapper.sampler is sampler:
        return Batching(wrapper.batch_size * processes, wrapper.drop_last, skipped_steps)
    return Batching()
