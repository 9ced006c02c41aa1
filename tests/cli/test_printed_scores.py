"""The score that tabs prints is that of `predict`'s output against the file's own spans."""

import json
import random
import re
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tabs
from tabs.data import schemes
from tabs.data.corpus import Sentence
from tabs.data.formats import FORMATS
from tabs.models.tagger import Tagger
from tabs.training.validation import ToScore
from tests import samples
from tests.forms import FORMS

pytestmark = pytest.mark.slow

FINDABLE = ["met [Ada|PER]", "l'[Oslo|LOC]", "[Lima|LOC]-[Accra|LOC]", "[Bo|PER]'ll", "[Jean-Luc|PER]", "[Lima|LOC]/2"]
FILLERS = ["saw", "the old", "aujourd'hui", "well-known", "ada@oslo.org", "left ."]
# No model can find the first, and this one has not learnt the others.
HARD = ["[Oslo|LOC]ers", "d'[Zebu|PER]-x", "l'Oslo", "[Lima-Accra|LOC]", "[Jean|PER]-Luc", "near " * 40 + "[Bo|PER]"]
SIZES = {
    "embedding_size": 16,
    "hidden_size": 16,
    "layers": 1,
    "lr": 0.03,
    "epochs": 4,
    "batch_size": 8,
    "select": "none",
}


def marked(phrases):
    """A text, and its spans."""
    text, spans = "", []
    for before, name, kind in re.findall(r"([^[]*)(?:\[(.+?)\|(\w+)\])?", " ".join(phrases)):
        text += before
        spans += [[len(text), len(text) + len(name), kind]] * bool(name)
        text += name
    return text, spans


def records(count, seed, phrases=FINDABLE):
    chance = random.Random(seed)
    made = (marked(chance.sample(phrases, 2) + chance.choices(FILLERS, k=3)) for _ in range(count))
    return [{"text": text, "label": spans} for text, spans in made]


def f1(results, spans):
    found = {(at, one["start"], one["end"], one["type"]) for at, r in enumerate(results) for one in r["entities"]}
    wanted = {(at, *span) for at, own in enumerate(spans) for span in own}
    return 2 * len(found & wanted) / (len(found) + len(wanted))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tabs.train(records(200, 0), records(5, 1), out=tmp_path_factory.mktemp("run"), **SIZES).folder


def _lines(path, lines):
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _json(record, path, texts):
    _lines(path, (json.dumps(record(*one)) for one in texts))


def _task(text, spans):
    values = ({"start": a, "end": b, "text": text[a:b], "labels": [kind]} for a, b, kind in spans)
    return {"data": {"text": text}, "annotations": [{"result": [{"type": "labels", "value": v} for v in values]}]}


def _prodigy(text, spans):
    tokens = [{"text": word[0], "start": word.start(), "end": word.end()} for word in re.finditer(r"\S+", text)]
    return {"text": text, "tokens": tokens, "spans": [{"start": a, "end": b, "label": kind} for a, b, kind in spans]}


def _brat(path, texts):
    path.mkdir()
    for at, (text, spans) in enumerate(texts):
        (path / f"{at}.txt").write_text(text)
        _lines(path / f"{at}.ann", (f"T{n}\t{kind} {a} {b}\t{text[a:b]}" for n, (a, b, kind) in enumerate(spans)))


def _pubtator(path, texts):
    def block(at, text, spans):
        return [f"{at}|t|{text}", *(f"{at}\t{a}\t{b}\t{text[a:b]}\t{kind}" for a, b, kind in spans), ""]

    _lines(path, (line for at, one in enumerate(texts) for line in block(at, *one)))


def _webanno(path, texts):
    lines = ["#FORMAT=WebAnno TSV 3.3", "#T_SP=webanno.custom.NamedEntity|value", "", ""]
    for at, (text, spans) in enumerate(texts, 1):
        lines.append(f"#Text={text}")
        for n, word in enumerate(re.finditer(r"\S+", text), 1):
            lines.append(f"{at}-{n}\t{word.start()}-{word.end()}\t{word[0]}\t_\t")
            inside = [span for span in spans if word.start() <= span[0] < word.end()]
            lines += [f"{at}-{n}.{k}\t{a}-{b}\t{text[a:b]}\t{kind}\t" for k, (a, b, kind) in enumerate(inside, 1)]
        lines.append("")
    _lines(path, lines)


def _ontonotes(path, sentences):
    cells = {"O": "*", "B-PER": "(PER)", "B-LOC": "(LOC)"}
    blocks = (
        "".join(f"a/b 0 {n} {word} NN * - - - - {cells[one.tags[n]]} -\n" for n, word in enumerate(one.tokens))
        for one in sentences
    )
    _lines(path, ["#begin document (a/b); part 000", *blocks])


def _docbin(path, sentences):
    spacy = pytest.importorskip("spacy")
    docs = [spacy.tokens.Doc(spacy.vocab.Vocab(), one.tokens, ents=one.tags) for one in sentences]
    spacy.tokens.DocBin(docs=docs).to_disk(path)


OF_TEXT = {
    "json doccano": partial(_json, lambda text, spans: {"text": text, "label": spans}),
    "json label-studio": partial(_json, _task),
    "json prodigy": partial(_json, _prodigy),
    "json with words": partial(_json, lambda text, spans: {"text": text, "tokens": text.split(), "entities": spans}),
    "brat": _brat,
    "pubtator": _pubtator,
    "webanno": _webanno,
}
OF_WORDS = {
    **{name: FORMS[name] for name in ("conll", "conllu", "hipe", "slashed", "csv", "rows", "xlsx", "parallel")},
    "json of words": FORMS["jsonl"],
    "arrow": FORMS["parquet"],
    "ontonotes": _ontonotes,
    "docbin": _docbin,
    "brackets": lambda path, sentences: _lines(
        path, (f"(S {' '.join(map('({} {})'.format, one.tags, one.tokens))})" for one in sentences)
    ),
}


def in_words(text, spans):
    """Split at spaces, and with each entity grown to its word."""
    words = list(re.finditer(r"\S+", text))
    kinds = [next((kind for a, _, kind in spans if word.start() <= a < word.end()), None) for word in words]
    sentence = Sentence([word[0] for word in words], [f"B-{kind}" if kind else "O" for kind in kinds])
    return sentence, [[*words[at].span(), kind] for kind, at, _ in schemes.spans(sentence.tags)]


def test_every_format_with_labels_is_tried():
    assert {name.split()[0] for name in OF_TEXT | OF_WORDS} == set(FORMATS) - {"text"}


phrases = st.lists(st.sampled_from(FINDABLE + FILLERS + HARD), min_size=1, max_size=5)


@pytest.mark.parametrize("form", OF_TEXT | OF_WORDS)
@settings(max_examples=5, phases=[Phase.generate])
@given(st.lists(phrases, min_size=2, max_size=5))
def test_the_printed_f1_is_that_of_predicts_output(tabs_command, model, form, drawn):
    texts = [marked(own) for own in [["saw the old", *FINDABLE[1:3], HARD[0]], *drawn]]
    flags = ["--format", form.split()[0], *["--offsets", "plain"] * (form in OF_TEXT)]
    with tempfile.TemporaryDirectory() as folder:
        gold, predicted = Path(folder, "gold"), Path(folder, "predicted")
        if form in OF_TEXT:
            OF_TEXT[form](gold, texts)
            spans = [own for _, own in texts]
        else:
            sentences, spans = zip(*(in_words(*one) for one in texts), strict=True)
            OF_WORDS[form](gold, sentences)
        predicted.write_text(tabs_command("predict", model, gold, *flags).out)
        results = list(map(json.loads, predicted.read_text().splitlines()))
        wanted = pytest.approx(f1(results, spans))
        for source in (["--model", model], ["--pred", predicted]):
            done = tabs_command("evaluate", "--gold", gold, *source, *flags, "--json")
            assert done.status == 0, done.err
            assert json.loads(done.out)["f1"] == wanted
        corpus = tabs.read(gold, **{flag[2:]: value for flag, value in zip(flags[::2], flags[1::2], strict=True)})
    assert tabs.evaluate(corpus, results)["f1"] == wanted
    assert ToScore(Tagger.load(str(model)), corpus, True, True).evaluate().scores["f1"] == wanted


@pytest.mark.parametrize("student", ["bilstm", "bilstm with a crf", "transformer"])
def test_entities_inside_words_are_found_and_training_prints_what_predict_gets(tmp_path, student):
    flags = SIZES | {"head": "crf" if "crf" in student else "softmax"}
    known = FINDABLE
    if student == "transformer":  # its tokenizer has one id for every mark
        known = [FINDABLE[1], FINDABLE[4]]
        flags = {
            "model": samples.save_transformer(tmp_path / "base"),
            "lr": 0.01,
            "epochs": 4,
            "batch_size": 16,
            "select": "none",
        }
    dev, test = records(20, 1, known), records(20, 2, known + HARD)
    metrics = tabs.train(records(200, 0, known), dev, list(tabs.read(test)), out=tmp_path / "run", **flags).metrics
    predict = tabs.load(tmp_path / "run").predict
    found = [f1(predict([one["text"] for one in part]), [one["label"] for one in part]) for part in (dev, test)]
    assert found == pytest.approx([metrics["dev"]["f1"], metrics["test"]["f1"]])
    assert found[1] < found[0] == 1
    tokens = predict("l'Oslo Jean-Luc well-known ada@oslo.org")["tokens"]
    assert tokens == ["l'", "Oslo", "Jean-Luc", "well-known", "ada@oslo.org"]
    assert predict([["l'Oslo", "Lima-Accra"]])[0]["tokens"] == ["l'Oslo", "Lima-Accra"]


def test_particles_of_a_script_without_capitals_are_learnt():
    korean = ["[서울|LOC]에서", "[부산|LOC]으로", "[민수|PER]가"]
    run = tabs.train(records(200, 0, korean), records(5, 1, korean), **SIZES)
    assert run.predict("민수가 서울에서 saw")["tokens"] == ["민수", "가", "서울", "에서", "saw"]


def test_predictions_for_rejected_and_empty_records_are_left_out_with_a_note(tabs_command, model, tmp_path):
    lines = [{"text": "met Bo", "label": [], "answer": "reject"}, {"text": "", "label": []}]
    lines += [{"text": "saw Ada", "label": None}, *records(5, 3)]
    _lines(tmp_path / "gold", map(json.dumps, lines))
    (tmp_path / "predicted").write_text(tabs_command("predict", model, tmp_path / "gold").out)
    done = tabs_command("evaluate", "--gold", tmp_path / "gold", "--pred", tmp_path / "predicted", "--json")
    assert json.loads(done.out)["f1"] == 1
    assert "1 × text without gold labels, not scored" in done.err


def test_predict_takes_what_read_takes(model, tmp_path):
    import datasets

    predict, labelled = tabs.load(model).predict, records(3, 4)
    texts = [{"text": one["text"]} for one in labelled]
    wanted, corpus = predict([one["text"] for one in texts]), tabs.read(labelled)
    _lines(tmp_path / "file", map(json.dumps, labelled))
    tables = [
        pd.DataFrame(texts),
        pd.DataFrame(labelled),
        pd.DataFrame(texts)["text"],
        datasets.Dataset.from_list(texts),
    ]
    for source in (texts, labelled, iter(labelled), corpus, tmp_path / "file", *tables):
        assert predict(source) == wanted
    assert predict(texts[0]) == predict(corpus[0]) == wanted[0]
    assert predict([texts[0], "", corpus[1]])[::2] == wanted[:2]
    words, tags = ["met", "Ada", "saw"], ["O", "B-PER", "O"]
    for source in ([{"tokens": words}], [(words, tags)], [list(zip(words, tags, strict=True))]):
        assert predict(source) == predict([words])
    assert predict([]) == predict(pd.DataFrame(texts)[:0]) == []
    for bad, cause in (({"a": "Ada left"}, "--word-column"), ([3], "must be a text"), (3, "expected a text")):
        with pytest.raises(ValueError, match=cause):
            predict(bad)
