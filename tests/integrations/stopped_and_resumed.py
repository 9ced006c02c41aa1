"""Under torchrun: `tabs train` to its end, then again with a SIGTERM to the second process alone, and resumed."""

import signal
import sys
from unittest import mock

from torch import distributed

from tabs.cli import main
from tabs.models.hardware import torchrun_group
from tabs.training.objective import Objective


def train(out):
    distributed.barrier()
    return main(["train", *sys.argv[2:], "--out", f"{sys.argv[1]}/{out}", "--resume"])


def stopping(objective, scores, labels, progress, losses=Objective.losses):
    if progress > 0.2 and distributed.get_rank() == 1:
        signal.raise_signal(signal.SIGTERM)
    return losses(objective, scores, labels, progress)


with torchrun_group("cpu"):
    assert train("whole") == 0
    with mock.patch.object(Objective, "losses", stopping):
        assert train("resumed") == 143
    assert train("resumed") == 0
