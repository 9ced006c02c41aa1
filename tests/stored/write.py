"""python -m tests.stored.write FOLDER: writes a tiny sample of each stored format. Never change a committed one."""

import contextlib
import signal
import sys
from pathlib import Path
from unittest import mock

import torch

from tabs.cli import main
from tabs.training.objective import Objective
from tests import samples
from tests.selection.toy import Loop

COMMON = "--train corpus.txt --dev corpus.txt --batch-size 8 --lr 0.05 --epochs 3"
BILSTM = f"{COMMON} --model bilstm --embedding-size 4 --hidden-size 4 --layers 1"
COMMANDS = {
    "bert": f"train {COMMON} --model base --lr 0.02 --epochs 8",
    "crf": f"train {BILSTM} --head crf --select paper --char-features 2",
    "autoregressive": f"train {BILSTM} --head autoregressive",
    "study": f"compare {BILSTM} --seeds 1",
    "unfinished": f"train {BILSTM} --head crf --select paper",
    "unfinished-auto": f"train {BILSTM} --embedding-size 8 --hidden-size 8 --epochs 12",
    "unfinished-bert": f"train {COMMON} --model base --lr 0.02 --epochs 8",
    "unfinished-best": f"train {BILSTM} --select paper --keep-best --patience 2",  # since version 2
    "unfinished-gated": f"train {BILSTM} --batch-size 3 --epochs 1",  # likewise
}


def stopping_past(share):
    def stopping(objective, scores, labels, progress, losses=Objective.losses):
        if progress > share:
            signal.raise_signal(signal.SIGTERM)
        return losses(objective, scores, labels, progress)

    return mock.patch.object(Objective, "losses", stopping)


def write():
    samples.write_conll(Path("corpus.txt"), samples.sentences(64))
    samples.save_transformer("base")
    for name in ("bert", "crf", "autoregressive", "study"):
        assert main([*COMMANDS[name].split(), "--out", name]) == 0

    with stopping_past(0.45):
        for name in (name for name in COMMANDS if name.startswith("unfinished")):
            assert main([*COMMANDS[name].split(), "--out", name]) == 143
    for select in ("auto", "paper", "infobatch"):
        torch.save(Loop(select).run(steps=20).selector.state_dict(), f"selector-{select}.pt")

    for folder in Path().glob("*/checkpoints"):
        for older in sorted(folder.iterdir())[:-1]:
            older.unlink()
    never_read = ["base/*", "*/.lock", "*/report.html", "*/results.csv"]
    for path in [path for pattern in never_read for path in Path().glob(pattern)]:
        path.unlink()
    Path("base").rmdir()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    with contextlib.chdir(sys.argv[1]):
        write()
