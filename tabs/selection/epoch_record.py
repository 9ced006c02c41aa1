"""What is recorded of an epoch."""

from dataclasses import dataclass


@dataclass
class EpochRecord:
    """An entry of `Selector.history`: why an epoch's sentences were chosen, and what it cost.

    Args:
        epoch: counted from 1.
        sentences: how many were chosen.
        unsure, disagreeing: how many of those the teacher was unsure of, or tagged otherwise. 0 without a vote.
        revisited: how many had been dropped, and came back in case they were forgotten.
        steps: the batches, in each process.
        seconds: the time inside the epoch.

    Example:
        >>> import tabs
        >>> tabs.EpochRecord(2, 40, unsure=30, disagreeing=10).revisited
        0
    """

    epoch: int
    sentences: int
    unsure: int = 0
    disagreeing: int = 0
    revisited: int = 0
    steps: int = 0
    seconds: float = 0.0
