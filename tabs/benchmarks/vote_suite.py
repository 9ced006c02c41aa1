"""The vote beside its rivals, and beside one read of its input and the model's forward pass."""

import functools
import itertools
import math
import time
from collections.abc import Callable
from typing import Any

import pytest
import torch

from tabs.benchmarks import rivals
from tabs.benchmarks.timing import time_it, wait_for
from tabs.benchmarks.workloads import MOST_VALUES, Inputs, Plan, Workload, inputs
from tabs_kernels.vote import vote

_SEEDS = itertools.count(1)
_LAYERS = 12  # of the encoder that stands in for a model, as in BERT-base
_WIDEST_LAYER = 4096  # a wider layer's weights alone take about a gigabyte


def ours(x: Inputs, **options: Any) -> rivals.Timed:
    """A new seed in each call, so that the weights are drawn each time, as the rivals' are."""
    options |= {"offsets": x.offsets, "bias_mu": x.bias_mu, "bias_rho": x.bias_rho, "n_samples": x.draws}
    return lambda: vote(x.features, x.mu, x.rho, x.student_labels, seed=next(_SEEDS), **options)


def _contenders(plan: Plan) -> dict[str, Callable[[Inputs], Callable[[], Any]]]:
    """Ours is first and the read second, so that the machine has no time to drift between them."""
    kernel = plan.kernel
    listed: dict[str, Callable[[Inputs], Callable[[], Any]]] = {
        f"tabs {kernel}": functools.partial(ours, backend=kernel),
        "read": lambda x: x.features.sum,
        f"tabs {kernel}, no screen": functools.partial(ours, backend=kernel, screen=False),
        f"tabs {kernel}, logits": functools.partial(ours, backend=kernel, sampling="logits"),
        "tabs torch": functools.partial(ours, backend="torch"),
        **rivals.RIVALS,
    }
    if plan.device.type == "cuda" or plan.rehearsal:
        listed |= rivals.REDUCED_PRECISION
        del listed["stacked, compiled"]  # compiling takes long, so a GPU gets only the strongest forms
    return listed


def cases(plan: Plan) -> dict[str, tuple[Workload, str]]:
    return {f"{each.name}: {name}": (each, name) for each in plan.workloads for name in _contenders(plan)}


def test_vote(benchmark: Any, plan: Plan, case: tuple[Workload, str]) -> None:
    workload, contender = case
    x = inputs(workload, plan.device)
    if not contender.startswith(("tabs", "read")) and rivals.largest_tensor_bytes(contender, x) > 4 * MOST_VALUES:
        pytest.skip(f"{contender} on {workload.name}, since it needs over 2 GiB")
    if "compiled" in contender and not workload.compiled:
        pytest.skip("rivals under torch.compile, which take long; tabs bench --compile adds them")
    if contender == "bayesian-torch":
        pytest.importorskip("bayesian_torch.layers", reason="bayesian-torch is not installed", exc_type=ImportError)
    benchmark.group = workload.name
    function = _contenders(plan)[contender](x)
    votes = time_it(benchmark, plan, function, workload=workload.name, contender=contender, **x.shape)
    if contender == f"tabs {plan.kernel}" and workload.beside_forward_pass:
        benchmark.extra_info.update(_forward_pass(workload, x, plan))
    if contender != "read":
        _check_same_votes(x, votes, 2**-6 if contender in rivals.REDUCED_PRECISION else 2**-14)


def _check_same_votes(x: Inputs, votes: rivals.Results, rounding: float) -> None:
    """Labels may differ by `rounding`, and frequencies by chance, since each contender makes its own draws."""
    h, (labels, token_frequency, *_) = x.features.float(), votes
    means, sizes = h @ x.mu.T + x.bias_mu, (h.abs() @ x.mu.abs().T + x.bias_mu.abs()).amax(dim=1)
    if not (means.amax(dim=1) - means.gather(1, labels[:, None])[:, 0] <= rounding * sizes).all():
        pytest.fail("its labels are not the teacher's")
    wanted = _mean_frequencies(x)
    allowed = 0.01 + 8 * wanted.std() + 3 / math.sqrt(len(h) * x.draws)
    if not abs(token_frequency.mean() - wanted.mean()) <= allowed:
        pytest.fail(f"its mean frequency is {token_frequency.mean():.3f}, and the vote's {wanted.mean():.3f}")


@functools.lru_cache(maxsize=1)
def _mean_frequencies(x: Inputs) -> torch.Tensor:
    """Our mean frequency under several seeds, which shows how far chance moves it."""
    return torch.stack([ours(x)()[1].mean() for _ in range(8)])


def _forward_pass(workload: Workload, x: Inputs, plan: Plan) -> dict[str, object]:
    """The time of the model that gave the features. Otherwise random layers stand in, so nothing is downloaded."""
    (tokens, hidden), sample = x.features.shape, workload.sample
    if sample and sample.forward_seconds:
        return {"student": sample.student, "forward_ms": 1000 * sample.forward_seconds * tokens / len(sample.features)}
    if hidden > _WIDEST_LAYER:
        return {}
    heads = math.gcd(hidden, max(1, hidden // 64))
    layer = torch.nn.TransformerEncoderLayer(hidden, heads, 4 * hidden, activation="gelu", batch_first=True)
    layer = layer.to(plan.device, x.features.dtype).eval()
    batch, length = (125, 32) if plan.device.type == "cuda" else (16, 32)  # enough to keep the device busy
    states, seconds = torch.randn(batch, length, hidden).to(x.features), []
    with torch.no_grad():
        for _ in range(3):
            start = time.perf_counter()
            layer(states)
            wait_for(plan.device)
            seconds.append(time.perf_counter() - start)
    student = f"{_LAYERS} encoder layers of this width, scaled up from one on {batch * length} tokens"
    return {"student": student, "forward_ms": 1000 * min(seconds) * _LAYERS * tokens / (batch * length)}
