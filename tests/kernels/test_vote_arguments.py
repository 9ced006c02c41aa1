import warnings

import pytest
import torch

import tabs
from tabs_kernels import backends
from tabs_kernels.vote import dispatch
from tabs_kernels.vote.cases import Case
from tabs_kernels.vote.op import vote_op
from tests.kernels.backends import FAST, TRITON_DEVICE


def arguments(**changes):
    return {"features": torch.ones(5, 4), "mu": torch.ones(3, 4), "rho": torch.ones(3, 4), "lengths": [2, 3]} | changes


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": [[1.0]]}, "features must be a torch.Tensor, got list"),
        ({"features": torch.ones(5, 4).long()}, "features must hold floating-point numbers, got torch.int64"),
        ({"features": torch.ones(4)}, r"features must have shape .* got \[4\]"),
        ({"features": torch.ones(1, 5, 4)}, "takes mask=, not lengths="),
        ({"mu": torch.ones(3, 6)}, r"mu must have shape .*\[3, 4\], got \[3, 6\]"),
        ({"mu": torch.ones(1, 4)}, "2 to 512 classes"),
        ({"mu": torch.ones(513, 4)}, "2 to 512 classes"),
        ({"rho": torch.ones(4, 3)}, "rho must have shape"),
        ({"rho": torch.ones(3, 4, device="meta")}, "rho is on device meta, but features is on cpu"),
        ({"bias_mu": torch.ones(4)}, "bias_mu must have shape"),
        ({"bias_rho": torch.ones(3)}, "bias_rho was given without bias_mu"),
        ({"student_labels": torch.ones(5)}, "student_labels must hold integers"),
        ({"student_labels": torch.ones(4).long()}, r"student_labels must have shape \[tokens\] = \[5\]"),
        ({"lengths": None}, "takes one of lengths= and offsets="),
        ({"lengths": [2, 2]}, "lengths covers 4 tokens, but features has 5"),
        ({"lengths": [2**62] * 4 + [5]}, "lengths covers"),
        ({"lengths": [6, -1]}, "sentence 1 the negative length -1"),
        ({"lengths": [2.5, 2.5]}, "lengths must hold integers"),
        ({"lengths": None, "offsets": torch.tensor([1, 6])}, "offsets must start at 0"),
        ({"lengths": None, "offsets": torch.tensor([0, 6, 5])}, "negative length"),
        ({"n_samples": 0}, "n_samples must be from 1 to 256, got 0"),
        ({"n_samples": 2.0}, "n_samples must be an integer"),
        ({"threshold": float("nan")}, "threshold must be from 0 to 1"),
        ({"seed": -1}, "seed must be from 0"),
        ({"sampling": "both"}, "sampling must be 'weights' or 'logits'"),
        ({"backend": "cuda"}, "backend must be one of auto, reference, torch, cpu, triton"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tabs.vote(**arguments(**changes))


def test_only_auto_falls_back_and_says_so_once(monkeypatch):
    load = dispatch.BACKENDS.load
    monkeypatch.setattr(dispatch.BACKENDS, "load", lambda name: "no compiler" if name == "cpu" else load(name))
    backends.warn_once.cache_clear()
    with pytest.raises(RuntimeError, match="the cpu back end cannot run: no compiler"):
        tabs.vote(**arguments(backend="cpu"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [len(tabs.vote(**arguments()).selected) for _ in range(2)] == [2, 2]
    assert [str(warning.message) for warning in caught] == [
        "tabs: using the slower torch back end, since the cpu back end cannot run: no compiler"
    ]


def test_parameters_and_the_random_stream_are_left_alone():
    before = torch.get_rng_state()
    votes = tabs.vote(**arguments(mu=torch.nn.Parameter(torch.ones(3, 4))), backend="torch")
    assert not votes.frequency.requires_grad
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["lengths", "offsets", "mask"])
def test_opcheck(layout):
    problem = Case("", layout=layout).problem().to(TRITON_DEVICE)
    assert set(torch.library.opcheck(vote_op, (*problem, "auto", False)).values()) == {"SUCCESS"}


@pytest.mark.slow
def test_compiles_as_one_graph_for_any_length_and_seed():
    def function(features, mu, rho, mask, seed):
        return tabs.vote(features * 2, mu, rho, None, mask=mask, seed=seed)

    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    for seed, lengths in enumerate([(4, 13), (7, 3, 20), (5, 5, 5, 8)], 102):
        problem = Case("", layout="mask", lengths=lengths).problem().to(TRITON_DEVICE)
        given = (problem.features, problem.mu, problem.rho, problem.mask, seed)
        with torch.compiler.set_stance("default" if seed == 102 else "fail_on_recompile"):
            assert all(map(torch.equal, compiled(*given), function(*given)))


@pytest.mark.slow
@pytest.mark.parametrize("backend", FAST)
def test_autocast_and_reduced_matmul_precision_change_nothing(backend):
    device = TRITON_DEVICE if backend != "cpu" else "cpu"
    problem = Case("", noise=1.0, lengths=(60, 60)).problem().to(device)
    given = (problem.features, problem.mu, problem.rho, None, problem.lengths)
    plain = tabs.vote(*given, backend=backend)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device, torch.bfloat16):
            assert all(map(torch.equal, tabs.vote(*given, backend=backend), plain))
    finally:
        torch.set_float32_matmul_precision("highest")
