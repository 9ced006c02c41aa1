"""Random streams of our own. They are the same in every process, and the user's stays untouched."""

from dataclasses import dataclass

import numpy as np
import torch


@dataclass(frozen=True)
class Streams:
    seed: int

    def seed_for(self, *purpose: int) -> int:
        return int(np.random.SeedSequence([self.seed, *purpose]).generate_state(1, np.uint64)[0] >> np.uint64(1))

    def generator(self, *purpose: int) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed_for(*purpose))
