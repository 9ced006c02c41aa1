"""Every back end beside its rivals, and two yardsticks. Run by `make bench` and `make gpu-check`."""

import itertools
import time

import pytest
import torch

import tabs
from bench import rivals, workloads
from bench.timing import time_it
from bench.workloads import CORPUS, DEVICE, ON_GPU, REHEARSAL, Inputs, Workload, inputs

KERNEL = "triton" if ON_GPU else "cpu"  # never Triton on a CPU: that would time the interpreter
LARGEST_RIVAL_BYTES = 2 * 2**30
SEEDS = itertools.count(1)


def ours(x: Inputs, backend: str = KERNEL, *, same_seed: bool = False, **options) -> rivals.Timed:
    """A new seed in each call, so that the weights are drawn each time, as the rivals' are."""
    return lambda: tabs.vote(
        x.features,
        x.mu,
        x.rho,
        x.student_labels,
        offsets=x.offsets,
        bias_mu=x.bias_mu,
        bias_rho=x.bias_rho,
        n_samples=x.draws,
        seed=0 if same_seed else next(SEEDS),
        backend=backend,
        **options,
    )


CONTENDERS = {
    f"tabs {KERNEL}": ours,
    **({} if ON_GPU else {"tabs cpu, same seed": lambda x: ours(x, same_seed=True)}),
    f"tabs {KERNEL}, no screen": lambda x: ours(x, screen=False),
    f"tabs {KERNEL}, logits": lambda x: ours(x, sampling="logits"),
    "tabs torch": lambda x: ours(x, "torch"),
    "tabs reference": lambda x: ours(x, "reference"),
    **rivals.RIVALS,
    **(rivals.REDUCED_PRECISION if ON_GPU or REHEARSAL else {}),
    "read": lambda x: x.features.sum,
}


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("workload", workloads.workloads(), ids=lambda workload: workload.name)
def test_vote(benchmark, workload: Workload, contender: str):
    x = inputs(workload)
    if contender in rivals.HOLD_ALL_LOGITS and 4 * len(x.features) * x.draws * len(x.mu) > LARGEST_RIVAL_BYTES:
        pytest.skip("needs over 2 GB")
    if contender == "tabs reference" and len(x.features) > 256:
        pytest.skip("the reference is timed on one batch only")
    if "compiled" in contender and ON_GPU and (workload not in workloads.headline() or "graph" not in contender):
        pytest.skip("compiling takes long, so a GPU gets only the strongest forms, on the headline workloads")
    if contender == "bayesian-torch":
        pytest.importorskip("bayesian_torch.layers", reason="install the bench extra")
    function = CONTENDERS[contender](x)
    benchmark.group = workload.name
    time_it(benchmark, function, workload=workload.name, contender=contender, tokens=len(x.features))
    if contender != "read":  # a contender that computes something else would make its time meaningless
        with torch.no_grad():
            labels, token_frequency = function()[:2]
        wanted = ours(x, "torch")()
        if contender in rivals.REDUCED_PRECISION:  # it may take a class that is best within bf16's rounding
            means = x.features.float() @ x.mu.T + x.bias_mu
            rounding = 2**-6 * (x.features.float().abs() @ x.mu.abs().T + x.bias_mu.abs()).amax(dim=1)
            assert (means.amax(dim=1) - means.gather(1, labels[:, None])[:, 0] <= rounding).all()
        else:
            assert (labels == wanted.labels).float().mean() > 0.99
        assert abs(token_frequency.mean() - wanted.token_frequency.mean()) < 0.05


@pytest.mark.skipif(not CORPUS or REHEARSAL, reason="set TABS_BENCH_CORPUS to time real students")
@pytest.mark.parametrize("model", [workloads.TRAINED_MODEL, workloads.TINY_BERT])
def test_real_student(benchmark, model: str):
    """The forward pass over the whole corpus, once, and the vote on the features that it gave."""
    x, (_, forward_seconds) = inputs(Workload("", model, tokens=None)), workloads.real_features(model)
    benchmark.group = "students"
    time_it(benchmark, ours(x), student=model, tokens=len(x.features), forward_seconds=forward_seconds)


@pytest.mark.skipif(bool(CORPUS) and not ON_GPU and not REHEARSAL, reason="the real students are timed")
def test_random_bert_base(benchmark):
    """BERT-base's twelve layers from torch's own parts, with random weights, so that nothing is downloaded."""
    layers, (batch, length) = (1, (2, 8)) if REHEARSAL else (12, (125, 32))
    layer = torch.nn.TransformerEncoderLayer(768, 12, 3072, activation="gelu", batch_first=True)
    student = torch.nn.TransformerEncoder(layer, layers).to(DEVICE).eval()
    x = inputs(Workload("", tokens=batch * length))
    seconds = []
    with torch.no_grad():
        for _ in range(5 if ON_GPU else 2):
            start = time.perf_counter()
            float(student(x.features.view(batch, length, 768))[0, 0, 0])
            seconds.append(time.perf_counter() - start)
    benchmark.group = "students"
    time_it(
        benchmark, ours(x), student="BERT-base, random weights", tokens=batch * length, forward_seconds=min(seconds)
    )
