"""Steps of `tabs train` with each switch that is off until a GPU has measured it: their time, and their gradients."""

import os
import sys
import tempfile
import time
from unittest.mock import patch

import torch

from bench.gpu_training import made_up_corpus, save_random_bert, training
from bench.markdown import markdown_table
from bench.workloads import DEVICE, ON_GPU, REHEARSAL
from tabs.benchmarks.timing import wait_for
from tabs.data.splits.division import Splits
from tabs.models.batch import pack
from tabs.models.hardware import autocast
from tabs.training.setup import Training
from tabs.training.step import step
from tabs_kernels.encoder import without_cudnn_attention

SWITCHES = ["TABS_VARLEN", "TABS_COMPILE"]
_WARM_UP, _STEPS = (1, 1) if REHEARSAL else (5, 30)
_TOLERANCE = 3e-2  # of the gradients' norm, in bf16


def measured(run: Training) -> tuple[torch.Tensor, float]:
    """A first gradient, and a step's milliseconds. There is no dropout, so that every way has the same gradient."""
    for module in run.tagger.train().modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    ids = range(min(len(run.examples), run.recipe.training.batch_size))
    batch = pack(run.examples, ids, DEVICE)
    with autocast(DEVICE, run.bf16), without_cudnn_attention():
        features = run.tagger(batch)
    loss = run.tagger.head.loss(run.tagger.scores(features), batch.labels)
    parts = torch.autograd.grad(loss, [each for each in run.tagger.parameters() if each.requires_grad])
    gradient = torch.cat([part.flatten() for part in parts])
    del features, loss, parts  # a CUDA graph reuses their memory
    for count in (_WARM_UP, _STEPS):
        start = time.perf_counter()
        for _ in range(count):
            step(run, pack(run.examples, ids, DEVICE))
        wait_for(DEVICE)
    return gradient, 1000 * (time.perf_counter() - start) / _STEPS


def main() -> int:
    corpus, found = made_up_corpus(), []
    print(markdown_table(["Switch", "A step, ms", "The gradient's distance from the default's"], []))
    with tempfile.TemporaryDirectory() as folder:
        save_random_bert(corpus, folder)
        for switch in [None, *SWITCHES]:
            with patch.dict(os.environ, {name: str(int(name == switch)) for name in SWITCHES}):
                gradient, milliseconds = measured(training(Splits(corpus, corpus), folder, "none", 1))
            found.append(gradient)
            distance, shown = (gradient - found[0]).norm() / found[0].norm(), f"{milliseconds:.1f}"
            print(f"| {switch or 'none'} | {shown if ON_GPU else 'not timed'} | {distance:.2%} |", flush=True)
    return int(not all((each - found[0]).norm() <= _TOLERANCE * found[0].norm() for each in found))


if __name__ == "__main__":
    sys.exit(main())
