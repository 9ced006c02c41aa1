"""python killer.py KILLS FLAGS...: trains into whole/, and into killed/ with SIGKILL at random moments.

It forks each attempt, so that none has to import torch again.
"""

import os
import random
import signal
import sys
import time
from pathlib import Path

import torch._dynamo

import tabs.training.api  # noqa: F401
from tabs.cli import main


def start(out, *more):
    if child := os.fork():
        return child
    torch.set_num_threads(1)
    os._exit(main(["train", *sys.argv[2:], "--out", out, "--resume", *more]))


def newest():
    return max((int(path.stem) for path in Path("killed/checkpoints").glob("0*.safetensors")), default=0)


assert os.waitpid(start("whole"), 0)[1] == 0
chance = random.Random(0)
for _ in range(int(sys.argv[1])):
    # Counted in checkpoints, so that every kill finds the run under way, however fast the machine is.
    wanted, began = newest() + chance.randrange(4), time.monotonic()
    child = start("killed", "--checkpoint-every", "0")
    while newest() < wanted and time.monotonic() < began + 60:
        time.sleep(0.001)
    time.sleep(chance.uniform(0, 0.02))
    os.kill(child, signal.SIGKILL)
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1]), "the run ended before it was killed"
assert os.waitpid(start("killed"), 0)[1] == 0
