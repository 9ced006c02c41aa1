import json

import pytest

from tabs_kernels.chain import check
from tabs_kernels.vote import cases, dispatch, plain_torch


@pytest.fixture(autouse=True)
def one_case(monkeypatch):
    monkeypatch.setattr(cases, "STANDARD", cases.STANDARD[1:2])  # the kernels' own tests run them all
    monkeypatch.setattr(check, "STANDARD", check.STANDARD[:1])


def test_every_back_end_is_listed_and_passes(tabs_command):
    done = tabs_command("verify", "--json")
    report = json.loads(done.out)
    assert (done.status, report["ok"]) == (0, True)
    assert {row["backend"] for row in report["results"]} == {"torch", "cpu", "triton"}
    assert all(row["tokens"] > 0 for row in report["results"] if row["status"] != "missing")


def test_a_back_end_with_other_draws_fails(tabs_command, monkeypatch):
    run = plain_torch.run
    monkeypatch.setattr(plain_torch, "run", lambda problem: run(problem._replace(seed=77)))
    done = tabs_command("verify")
    assert done.status == 1
    assert "MISMATCH" in done.out
    assert "token_frequency is wrong" in done.out


def test_what_is_missing_is_named_with_its_cost(tabs_command, monkeypatch):
    monkeypatch.setattr(dispatch.BACKENDS, "load", lambda name: plain_torch if name == "torch" else "not installed")
    done = tabs_command("verify")
    assert done.status == 0
    assert "not installed. So the CPU uses the torch back end" in done.out
