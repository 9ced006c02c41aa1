"""The CRF beside pytorch-crf and torch-struct, on batches that are grouped by length as a BiLSTM's are."""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import pytest
import torch
from torch import Tensor

from tabs.benchmarks.timing import time_it
from tabs.benchmarks.workloads import BATCH, Plan, made_up_lengths
from tabs.data.batching import shuffled_by_length
from tabs.models.heads import CRF

LOSS, DECODING = "loss and backward", "decoding"
_BATCHES = 16  # a round goes through all of them
_MOST_TAGS = {"tabs torch": 128, "pytorch-crf": 128, "torch-struct": 16}  # beyond, a round takes many seconds


class Contender(NamedTuple):
    log_likelihood: Callable[[Tensor, Tensor, Tensor], Tensor]
    decode: Callable[[Tensor, Tensor], object]


def batches(plan: Plan, num_tags: int) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Batches evenly spaced from an epoch's shortest to its longest, so that their mean time is the epoch's."""
    generator = torch.Generator().manual_seed(0)
    lengths = made_up_lengths(100 * BATCH, generator) if plan.crf_lengths is None else plan.crf_lengths
    order = torch.randperm(len(lengths), generator=generator).tolist()
    epoch = sorted((lengths[ids] for ids in shuffled_by_length(order, lengths.numpy(), BATCH)), key=torch.max)
    count, made = min(_BATCHES, len(epoch)), []
    for at in range(count):
        part = epoch[(2 * at + 1) * len(epoch) // (2 * count)]
        mask = torch.arange(int(part.max())) < part[:, None]
        emissions = 3 * torch.randn(*mask.shape, num_tags, generator=generator)
        tags = torch.randint(num_tags, mask.shape, generator=generator)
        made.append((emissions.to(plan.device).requires_grad_(), tags.to(plan.device), mask.to(plan.device)))
    return made


def _pytorch_crf(crf: CRF) -> Contender:
    library = pytest.importorskip("torchcrf", reason="pytorch-crf is not installed", exc_type=ImportError)
    theirs = library.CRF(crf.num_tags, batch_first=True).to(crf.transitions.device)
    theirs.load_state_dict(crf.state_dict())
    return Contender(theirs, theirs.decode)


def _torch_struct(crf: CRF) -> Contender:
    """It computes only the partition function, without the gold path's score, which favours it."""
    library = pytest.importorskip("torch_struct", reason="torch-struct is not installed", exc_type=ImportError)

    def edges(emissions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        emissions = emissions if emissions.shape[1] > 1 else emissions.expand(-1, 2, -1)  # it needs an edge
        scores = emissions[:, 1:, :, None] + crf.transitions.T
        scores = torch.cat([scores[:, :1] + emissions[:, :1, None, :], scores[:, 1:]], dim=1)
        return scores, mask.sum(dim=1).clamp(min=2)

    def decode(emissions: Tensor, mask: Tensor) -> Tensor:
        with torch.enable_grad():
            return library.LinearChain(library.MaxSemiring).marginals(*edges(emissions, mask))

    return Contender(lambda emissions, _, mask: -library.LinearChain().sum(*edges(emissions, mask)).sum(), decode)


_RIVALS = {"pytorch-crf": _pytorch_crf, "torch-struct": _torch_struct}


def cases(plan: Plan) -> dict[str, tuple[int, str, str]]:
    names = [f"tabs {plan.kernel}", *_RIVALS, "tabs torch"]
    return {"{1}, {0} tags: {2}".format(*case): case for case in product(plan.crf_tags, (LOSS, DECODING), names)}


def test_crf(benchmark: Any, plan: Plan, case: tuple[int, str, str]) -> None:
    num_tags, operation, contender = case
    if num_tags > _MOST_TAGS.get(contender, num_tags):
        pytest.skip(f"the CRF of {contender}, which is slow beyond {_MOST_TAGS[contender]} tags")
    crf = CRF(num_tags, batch_first=True, backend="torch" if contender == "tabs torch" else "auto").to(plan.device)
    torch.nn.init.normal_(crf.transitions)
    timed = _RIVALS[contender](crf) if contender in _RIVALS else Contender(crf, crf.decode)
    data = batches(plan, num_tags)

    def train() -> None:
        with torch.enable_grad():
            for emissions, tags, mask in data:
                (-timed.log_likelihood(emissions, tags, mask)).backward()

    def decode() -> None:
        for emissions, _, mask in data:
            timed.decode(emissions, mask)

    benchmark.group = f"{operation}, {num_tags} tags"
    labels = {"chain": benchmark.group, "contender": contender, "batches": len(data)}
    time_it(benchmark, plan, train if operation == LOSS else decode, **labels)
    if contender != "torch-struct" and not torch.allclose(timed.log_likelihood(*data[-1]), crf(*data[-1]), 1e-3, 1e-3):
        pytest.fail("its log-likelihood is not ours")
