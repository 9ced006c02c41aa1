import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval import metrics

from tests.samples import score

tag = st.sampled_from(["O", "B-A", "I-A", "B-B", "I-B"])


@pytest.mark.slow
@given(st.lists(st.lists(st.tuples(tag, tag), min_size=1, max_size=8), min_size=1, max_size=5))
def test_entity_scores_are_seqevals(pairs):
    gold, predicted = ([[pair[side] for pair in sentence] for sentence in pairs] for side in (0, 1))
    ours = score(gold, predicted, entities=True)
    for name in ("precision", "recall", "f1"):
        assert ours[name] == pytest.approx(getattr(metrics, f"{name}_score")(gold, predicted, zero_division=0))
    assert ours["accuracy"] == pytest.approx(metrics.accuracy_score(gold, predicted))


def test_plain_tags_are_scored_by_accuracy():
    ours = score([["NN", "NN", "IN", "VB"]], [["NN", "VB", "IN", "VB"]], entities=False)
    assert ours["accuracy"] == ours["f1"] == 0.75
    assert ours["per_type"]["NN"] == {"precision": 1, "recall": 0.5, "f1": pytest.approx(2 / 3), "support": 2}
