import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings

import tabs
from tabs_kernels.vote import cases, check, inputs
from tests.kernels.backends import public_call
from tests.kernels.test_vote_properties import random_cases

cpu = pytest.importorskip("tabs_kernels.vote.cpu")
native = pytest.importorskip("tabs_kernels.native")
SOURCES = Path(__file__).parents[2] / "kernels" / "tabs_kernels" / "csrc"
BUSY = cases.Case("busy", lengths=(9, 30, 2, 17) * 30, hidden=128)


@pytest.mark.slow
def test_each_instruction_set_can_be_forced(monkeypatch):
    used, native_vote = [], native.module.vote
    monkeypatch.setattr(native.module, "vote", lambda isa, *rest: used.append(isa) or native_vote(isa, *rest))
    problem = BUSY.problem()
    for isa in native.INSTRUCTION_SETS:
        monkeypatch.setenv("TABS_CPU_ISA", isa)
        votes = tabs.vote(*problem[:5], bias_mu=problem.bias_mu, bias_rho=problem.bias_rho, backend="cpu")
        assert check.compare(problem, votes).faults == []
    assert tuple(used) == native.INSTRUCTION_SETS
    monkeypatch.setenv("TABS_CPU_ISA", "mmx")
    with pytest.raises(RuntimeError, match="TABS_CPU_ISA is 'mmx', but this processor runs"):
        tabs.vote(*problem[:5], backend="cpu")


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    """The 16-lane kernels built from plain C, so that their tiling is tested on processors without AVX-512 too."""
    if shutil.which("cc") is None:
        pytest.skip("there is no C compiler")
    library = tmp_path_factory.mktemp("emulated") / "_native.so"
    flags = ["-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-w", "-DTABS_EMULATE_AVX512"]
    flags += ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    sources = [path for path in SOURCES.glob("*.c") if path.name != "isa_avx2.c"]
    subprocess.run(["cc", *flags, "-I", sysconfig.get_path("include"), *sources, "-o", library, "-lm"], check=True)
    return importlib.util.module_from_spec(importlib.util.spec_from_file_location("_native", library))


@pytest.mark.slow
@pytest.mark.parametrize("isa", ["avx512", "avx512_bf16", "amx"])
@settings(max_examples=40)
@given(case=random_cases(longest=60, sentences=8, hidden=100, classes=20))
def test_emulated_avx512_matches_the_reference(emulated, isa, case):
    problem = case.problem()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "module", emulated)
        assert check.compare(problem, cpu.run(problem, isa)).faults == []


@pytest.mark.slow
@pytest.mark.parametrize("isa", ["avx512_bf16", "amx"])
def test_the_bf16_screen_leaves_near_ties_to_fp32(emulated, monkeypatch, isa):
    monkeypatch.setattr(native, "module", emulated)
    problem = cases.Case("", lengths=(500,), hidden=64, noise=1e-6, dtype=torch.bfloat16, bias=False).problem()
    close_rows = problem.mu[0] + 1e-3 * problem.mu
    problem = problem._replace(mu=close_rows)
    rounded = check.reference.run(problem._replace(mu=close_rows.bfloat16().float()))
    assert check.compare(problem, rounded).faults != []
    assert check.compare(problem, cpu.run(problem, isa)).faults == []


@pytest.mark.slow
def test_the_emulated_tiles_allow_for_rounding_the_features(emulated, monkeypatch):
    """μ is exact in bf16, and the two best classes each read one feature."""
    monkeypatch.setattr(native, "module", emulated)
    problem = cases.Case("", lengths=(40,), hidden=32, classes=20, noise=1e-9, bias=False).problem()
    mu, features = torch.zeros(20, 32), torch.zeros(40, 32)
    mu[0, 0], mu[1, 1] = 1, 1 - 2**-8
    features[:, 0], features[:, 1] = 1 + 0.99 * 2**-8, 1 + 1.01 * 2**-8
    problem = problem._replace(features=features, mu=mu)
    assert check.reference.run(problem._replace(features=features.bfloat16())).labels.unique().tolist() == [1]
    assert cpu.run(problem, "amx").labels.unique().tolist() == [0]


def test_the_thread_count_changes_nothing():
    problem, before, results = BUSY.problem(), torch.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            cpu.run(problem._replace(seed=9))  # so that the weight cache is drawn again
            results.append(cpu.run(problem))
    finally:
        torch.set_num_threads(before)
    assert all(all(map(torch.equal, results[0], other)) for other in results[1:])


def test_calls_from_several_threads_do_not_mix():
    problems = [BUSY.problem()._replace(seed=seed, n_samples=16 + 8 * (seed % 2)) for seed in range(4)]
    alone = [cpu.run(problem) for problem in problems]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(cpu.run, problems * 10))
    assert all(all(map(torch.equal, votes, alone[at % 4])) for at, votes in enumerate(together))


def test_the_gil_is_released(monkeypatch):
    problem = cases.Case("", lengths=(50,) * 200, hidden=256, n_samples=256, screen=False).problem()
    native_vote, inside, seen_inside = native.module.vote, [False], threading.Event()

    def marked(*arguments):
        inside[0] = True
        native_vote(*arguments)
        inside[0] = False

    def watch():
        while not done.wait(0.001):
            if inside[0]:
                seen_inside.set()

    monkeypatch.setattr(native.module, "vote", marked)
    done, interval = threading.Event(), sys.getswitchinterval()
    watcher = threading.Thread(target=watch)
    sys.setswitchinterval(100)  # so the watcher runs only when the GIL is given up
    try:
        watcher.start()
        cpu.run(problem)
    finally:
        sys.setswitchinterval(interval)
        done.set()
        watcher.join()
    assert seen_inside.is_set()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.slow
def test_works_in_forked_dataloader_workers():
    problem = BUSY.problem()
    wanted = cpu.run(problem).frequency
    loader = torch.utils.data.DataLoader(
        range(2),
        num_workers=2,
        collate_fn=lambda _: cpu.run(problem).frequency,
        multiprocessing_context="fork",
        timeout=60,
    )
    assert [torch.equal(frequency, wanted) for frequency in loader] == [True, True]


@pytest.mark.parametrize("layout", ["offsets", "mask"])
def test_a_call_of_a_known_form_skips_the_checks_and_reads_its_own_values(layout, monkeypatch):
    def converted(problem):
        return problem._replace(mu=problem.mu.T.contiguous().T, student_labels=problem.student_labels.int())

    first, second = (cases.Case("", layout=layout, seed=seed).problem() for seed in (1, 2))
    public_call(converted(first), backend="cpu")
    monkeypatch.setattr(inputs, "checked", None)
    for given_problem in (second, converted(second)):
        assert check.compare(second, public_call(given_problem, backend="cpu")).faults == []
