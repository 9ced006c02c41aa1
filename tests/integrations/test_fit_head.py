"""The fitted head."""

import copy

import pytest
import torch

import tabs
from tests.encoder.twins import batch, plain_model

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LENGTHS = (9, 3, 11, 7, 5, 12, 6, 8) * 4
pytestmark = pytest.mark.slow


def test_a_fitted_head_is_better_and_nothing_else_changes():
    model, read = plain_model(initializer_range=0.02, hidden_size=64).to(DEVICE), []

    def endless():
        while True:
            read.append(batch(len(read), LENGTHS))
            yield read[-1]

    given, before, stream = batch(999, LENGTHS, device=DEVICE), copy.deepcopy(model), torch.get_rng_state()
    assert tabs.fit_head(model, endless())
    assert torch.equal(torch.get_rng_state(), stream)
    assert len(read) == -(-4000 // int((given["labels"] >= 0).sum()))
    assert model(**given).loss < before(**given).loss / 2
    changed = [name for name, part in model.state_dict().items() if not part.equal(before.state_dict()[name])]
    assert changed == ["classifier.weight", "classifier.bias"]
    assert model.training
    assert all(part.grad is None for part in model.parameters())


def test_a_trained_head_is_kept():
    learnt = plain_model(initializer_range=0.02).to(DEVICE)
    optimizer = torch.optim.Adam(learnt.parameters(), 0.01)
    for seed in range(60):
        learnt(**batch(seed, LENGTHS, device=DEVICE)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model = copy.deepcopy(learnt)
    assert not tabs.fit_head(model, (batch(seed, LENGTHS) for seed in range(5)))
    torch.testing.assert_close(model.state_dict(), learnt.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([], "no labelled token"),
        ([(1, 2)], "dictionaries with a tensor"),
        ([batch() | {"labels": torch.zeros(6).long()}], r"labels has shape \[6\]"),
        ([batch() | {"labels": batch()["input_ids"]}], "the model has 5 labels"),
    ],
)
def test_fit_head_names_what_is_wrong(batches, message):
    with pytest.raises(ValueError, match=message):
        tabs.fit_head(plain_model(), batches)
    with pytest.raises(ValueError, match="must hold one transformers encoder"):
        tabs.fit_head(torch.nn.Linear(2, 2), batches)
