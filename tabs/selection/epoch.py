"""What is recorded of an epoch."""

from dataclasses import dataclass


@dataclass
class EpochRecord:
    """Why an epoch's sentences were chosen, and what it cost. Policies that do not vote leave the reasons at 0."""

    epoch: int  # from 1
    sentences: int
    unsure: int = 0
    disagreeing: int = 0
    revisited: int = 0  # settled, but looked at again in case they are forgotten
    steps: int = 0  # batches, in each process
    seconds: float = 0.0
