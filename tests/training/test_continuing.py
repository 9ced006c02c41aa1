"""`--model RUN`"""

import pytest
import torch

import tabs
from tabs.data.corpus import Sentence
from tabs.models.initialization import start
from tabs.models.settings import ModelSettings
from tabs.models.tagger import Tagger
from tests import samples

PAIRS = samples.sentences(120)
WITHOUT_PLACES = [(words, ["O" if "LOC" in tag else tag for tag in tags]) for words, tags in PAIRS]
SENTENCES = [Sentence(*pair) for pair in [*PAIRS, (["Zoë", "Zoë", "quit"], ["B-PER", "I-PER", "O"])]]


def scores(tagger):
    examples = tagger.examples(SENTENCES)
    return tagger.scored(examples, range(len(examples))).scores


@pytest.mark.slow
@pytest.mark.parametrize("head", ["softmax", "crf", "autoregressive"])
@pytest.mark.parametrize("student", ["bilstm", "bert"])
def test_known_tags_keep_their_rows_and_transitions_and_a_new_type_is_learnt(
    small_run, encoder, tmp_path, student, head
):
    model = {"char_features": 4} if student == "bilstm" else {"model": encoder(), "lr": 0.01}
    small_run(WITHOUT_PLACES, head=head, out=tmp_path / "first", **model)
    first = Tagger.load(str(tmp_path / "first"))
    grown = start(ModelSettings(str(tmp_path / "first"), head=head), samples.LABELS, SENTENCES).tagger
    assert grown.labels == ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
    torch.testing.assert_close(scores(grown)[..., :3], scores(first))
    assert grown.tag_examples(grown.examples(SENTENCES))[0] == first.tag_examples(first.examples(SENTENCES))[0]
    if head != "softmax":
        from_known = [0, 1, 2, -1][: len(first.head.transitions)]  # the autoregressive head's last row is the start
        assert torch.equal(grown.head.transitions[from_known, :3], first.head.transitions)
        assert first.head.transitions.any()

    second = small_run(model=tmp_path / "first", out=tmp_path / "second", lr=0.01, epochs=6, batch_size=4)
    assert second.metrics["settings"]["head"] == head
    assert second.metrics["dev"]["per_type"]["LOC"]["f1"] > 0.8
    assert tabs.load(tmp_path / "second").predict("Ada left Oslo") == second.predict("Ada left Oslo")


@pytest.mark.slow
def test_the_first_step_on_a_small_corpus_is_gentle(small_run, encoder, tmp_path):
    first = small_run(WITHOUT_PLACES, model=encoder(), lr=0.01, select="none", out=tmp_path / "run")
    second = small_run(PAIRS[:16], model=tmp_path / "run", lr=0.1, select="none", epochs=1)
    assert second.metrics["steps"] == 1
    assert second.metrics["dev"]["per_type"]["PER"]["f1"] == first.metrics["dev"]["per_type"]["PER"]["f1"] == 1


@pytest.mark.slow
def test_a_bilstm_gains_the_new_words(small_run, tmp_path):
    small_run(out=tmp_path)
    new = [(["Zoë", "quit"], ["B-PER", "O"]), (["quit", "Zoë"], ["O", "B-PER"])] * 40
    run = small_run(new, new, model=tmp_path / "model", epochs=6)
    assert run.metrics["dev"]["f1"] == 1


@pytest.mark.parametrize(
    ("known", "labels", "wanted"),
    [
        ("O B-PER", "O B-PER B-LOC", "O B-PER B-LOC"),
        ("O B-PER I-PER", "O B-PER", "O B-PER I-PER"),
        ("O B-PER", "O B-GENE", "O B-GENE"),
        ("O S-PER B-PER E-PER", "O B-PER I-PER", "O B-PER I-PER"),
        ("NN VB DT", "DT JJ NN VB", "NN VB DT JJ"),
        ("NN VB SYM", "NOUN SYM VERB", "NOUN SYM VERB"),
        ("O B-PER", "NN VB", "NN VB"),
    ],
)
def test_someone_elses_head_lives_on_only_in_the_same_task(tmp_path, known, labels, wanted):
    model = ModelSettings(samples.save_transformer(tmp_path, labels=known.split()))
    begun = start(model, labels.split(), [])
    assert begun.tagger.labels == wanted.split()
    assert begun.classifier_is_trained == wanted.startswith(known)


@pytest.mark.slow
def test_replacing_a_saved_head_is_said(small_run, tmp_path, caplog):
    small_run(head="crf", out=tmp_path, epochs=1)
    for keywords in ({"head": "softmax"}, {"loss": "token-hinge"}):
        small_run(model=tmp_path, epochs=1, **keywords)
    assert caplog.text.count("has a crf head, which --head softmax replaces") == 2


def test_an_unfinished_run_is_named_as_such(small_run, tmp_path):
    with pytest.raises(ZeroDivisionError):
        small_run(out=tmp_path, on_epoch=lambda _: 1 / 0)
    with pytest.raises(ValueError, match="holds an unfinished run"):
        small_run(model=tmp_path)
