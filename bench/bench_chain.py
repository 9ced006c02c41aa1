"""The CRF beside pytorch-crf and torch-struct, on batches of 32 sentences."""

import itertools
import statistics

import pytest
import torch

import tabs
from bench.timing import time_it
from bench.workloads import CORPUS, DEVICE, REHEARSAL, TINY_BERT

KERNEL = "triton" if DEVICE.type == "cuda" else "cpu"
BATCHES = 1 if REHEARSAL else 8  # a round goes through all of them, so that no one batch's longest sentence decides


def batches(num_tags: int) -> list[tuple[torch.Tensor, ...]]:
    generator = torch.Generator().manual_seed(0)
    lengths = torch.randint(1, 4 if REHEARSAL else 28, (32 * BATCHES,), generator=generator)
    if CORPUS:
        from tabs.data.reading import read_corpus

        real = torch.tensor([len(sentence.tokens) for sentence in read_corpus(CORPUS).sentences])
        lengths = real[torch.randint(len(real), lengths.shape, generator=generator)]
    made = []
    for part in lengths.split(32):
        mask = torch.arange(part.max()) < part[:, None]
        emissions, tags = (
            3 * torch.randn(*mask.shape, num_tags, generator=generator),
            torch.randint(num_tags, mask.shape),
        )
        made.append((emissions.to(DEVICE).requires_grad_(), tags.to(DEVICE), mask.to(DEVICE)))
    return made


def ours(crf: tabs.CRF, backend: str):
    crf.backend = backend
    return crf.loss, crf.decode


def pytorch_crf(crf: tabs.CRF):
    theirs = pytest.importorskip("torchcrf").CRF(crf.num_tags, batch_first=True).to(DEVICE)
    theirs.load_state_dict(crf.state_dict())
    return lambda *batch: -theirs(*batch), theirs.decode


def torch_struct(crf: tabs.CRF):
    """Its partition and best path alone, without a gold path's score: that favours it."""
    library = pytest.importorskip("torch_struct")

    def edges(emissions, mask):
        scores = emissions[:, 1:, :, None] + crf.transitions.T
        scores = torch.cat([scores[:, :1] + emissions[:, :1, None, :], scores[:, 1:]], dim=1)
        return scores, mask.sum(dim=1).clamp(min=2)

    def decode(emissions, mask):
        with torch.enable_grad():
            return library.LinearChain(library.MaxSemiring).marginals(*edges(emissions, mask))

    return lambda emissions, _, mask: library.LinearChain().sum(*edges(emissions, mask)).sum(), decode


CONTENDERS = {
    f"tabs {KERNEL}": lambda crf: ours(crf, KERNEL),
    "tabs torch": lambda crf: ours(crf, "torch"),
    "pytorch-crf": pytorch_crf,
    "torch-struct": torch_struct,
}


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize(("operation", "num_tags"), list(itertools.product(["loss and backward", "decoding"], [9, 45])))
def test_chain(benchmark, operation: str, num_tags: int, contender: str):
    if REHEARSAL and not contender.startswith("tabs"):
        pytest.skip("rivals are not rehearsed")
    crf = tabs.CRF(num_tags).to(DEVICE)
    torch.nn.init.normal_(crf.transitions)
    loss, decode = CONTENDERS[contender](crf)
    # torch-struct takes seconds a batch at 45 tags.
    data = batches(num_tags)[: 1 if contender == "torch-struct" and num_tags > 9 else None]

    def run():
        for emissions, tags, mask in data:
            if operation == "decoding":
                decode(emissions, mask)
                continue
            with torch.enable_grad():
                loss(emissions, tags, mask).backward()

    benchmark.group = f"{operation}, {num_tags} tags"
    time_it(benchmark, run, chain=benchmark.group, contender=contender, batches=len(data))


@pytest.mark.skipif(not CORPUS or REHEARSAL, reason="set TABS_BENCH_CORPUS to time training")
def test_crf_in_training(benchmark):
    """Whole epochs of our loop on 640 sentences, the two heads taking turns so that the machine's drift cancels."""
    from dataclasses import replace

    from tabs.data.reading import read_corpus
    from tabs.data.splits import Splits
    from tabs.models.settings import ModelSettings
    from tabs.selection.settings import SelectionSettings
    from tabs.training import loop
    from tabs.training.settings import Recipe
    from tabs.training.setup import set_up

    corpus = read_corpus(CORPUS)
    corpus = replace(corpus, sentences=corpus.sentences[:: len(corpus.sentences) // 640][:640])
    selection, ratios = SelectionSettings("none", 100), []
    runs = [
        set_up(Splits(corpus, corpus[:1]), Recipe(ModelSettings(TINY_BERT, head=head), selection))
        for head in ("softmax", "crf")
    ]

    def both():
        for run in runs:
            next(pause for pause in loop.pauses(run) if pause.dev)
        softmax, crf = (run.epochs[-1]["seconds"] for run in runs)
        ratios.append(crf / softmax)

    benchmark.pedantic(both, rounds=15, warmup_rounds=1)
    benchmark.extra_info["crf_adds"] = statistics.median(ratios) - 1
