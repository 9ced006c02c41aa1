"""Training with what a GPU uses. `make gpu-check` runs this file. Without a GPU, Triton's interpreter stands in."""

import pytest
import torch

from tabs.data.corpus import Corpus, Sentence
from tabs.data.schemes import PLAIN
from tabs.data.splits.division import Splits
from tabs.models.batch import pack
from tabs.models.hardware import autocast
from tabs.training import loop
from tabs.training.recipe import recipe_from
from tabs.training.setup import set_up
from tabs_kernels.encoder import without_cudnn_attention
from tabs_kernels.vote import check, dispatch, inputs
from tabs_kernels.vote.problem import problem_of
from tests import samples

ON_GPU = torch.cuda.is_available()


def training(folder, sentences, **flags):
    corpus = Corpus("made up", [Sentence(*pair) for pair in samples.sentences(sentences)], "conll", "utf-8", PLAIN)
    model = samples.save_transformer(folder, attention_probs_dropout_prob=0.0, hidden_dropout_prob=0.0)
    return set_up(Splits(corpus, corpus), recipe_from({"model": str(model), **flags}))


@pytest.mark.slow
def test_the_votes_of_a_run_are_the_references(tmp_path, monkeypatch):
    pytest.importorskip("triton")
    faults, check_and_run = [], dispatch.check_and_run

    def compared(tensors, settings, seed, name, validate):
        votes = check_and_run(tensors, settings, seed, "triton", validate)
        faults.append(check.compare(problem_of(inputs.checked(*tensors), settings, seed).to("cpu"), votes).faults)
        return votes

    monkeypatch.setattr(dispatch, "check_and_run", compared)
    loop.run(training(tmp_path, 1000 if ON_GPU else 4, select="scanless", epochs=2))
    assert faults and not any(faults)


@pytest.mark.parametrize("switch", ["TABS_VARLEN", "TABS_COMPILE"])
def test_a_switch_keeps_the_gradient(tmp_path, monkeypatch, switch):
    if not ON_GPU and switch == "TABS_COMPILE":
        pytest.skip("on a CPU, tests/encoder/test_compiled.py compares these gradients")
    run, gradients = training(tmp_path, 32, select="none"), []
    tagger = run.tagger.train()
    batch = pack(run.examples, range(len(run.examples)), tagger.device)
    for value in "01":
        monkeypatch.setenv(switch, value)
        with autocast(tagger.device, run.bf16), without_cudnn_attention():
            features = tagger(batch)
        loss = tagger.head.loss(tagger.scores(features), batch.labels)
        parts = torch.autograd.grad(loss, [each for each in tagger.parameters() if each.requires_grad])
        gradients.append(torch.cat([part.flatten() for part in parts]))
    assert (gradients[1] - gradients[0]).norm() <= 0.03 * gradients[0].norm()  # the rounding of bf16
