"""Where less work pays, by the card and the precision."""

import pytest
import torch

import tabs
from tabs.encoder import quick_encoder
from tabs.encoder.break_even import least_work_on_card
from tests.encoder.twins import batch, needs_version_5, twins

T4, H100 = ((7, 5), 40), ((9, 0), 132)
WORK_OF_A_BATCH = 700 * 12 * 768**2  # BERT-base on 32 short sentences


def test_a_slow_card_gains_on_an_ordinary_batch_and_a_quick_one_does_not():
    assert least_work_on_card(*T4, False, True) == least_work_on_card(*T4, False, False)  # it has no TF32
    assert least_work_on_card(*T4, False, False) < least_work_on_card(*T4, True, False) < WORK_OF_A_BATCH
    fp32, tf32, half = (least_work_on_card(*H100, *flags) for flags in ((False, False), (False, True), (True, False)))
    assert WORK_OF_A_BATCH < fp32 < tf32 < half


@needs_version_5
def test_a_small_batch_on_an_accelerator_runs_as_it_did_without_being_read(monkeypatch):
    monkeypatch.setattr(quick_encoder, "survey", None)
    monkeypatch.setattr(quick_encoder, "read_call", None)
    quick = twins()[1].to("meta")
    assert quick(batch(device="meta")["input_ids"]).logits.shape[:2] == (6, 20)
    assert "a larger one would help" in str(tabs.savings(quick))


def test_a_limit_that_is_no_number_is_named(monkeypatch):
    monkeypatch.setenv("TABS_LEAST_WORK", "much")
    with pytest.raises(tabs.InputError, match="TABS_LEAST_WORK must be a number"), torch.no_grad():
        twins()[1](**batch())
