"""What tabs writes, it reads back the same, and each tool finds the spans where it counts them."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tabs
from tabs.data import schemes
from tabs.data.corpus import Sentence
from tabs.data.writers import WRITERS, Item, Output
from tests import samples

TEXT = "😀 old friend\r\nmet Dana\r\nEide 👩\u200d🔬 in  Oslo"
SPANS = [(TEXT.index("Dana"), TEXT.index("Eide") + 4, "PER"), (TEXT.index("Oslo"), len(TEXT), "big LOC")]
NAMES = {"from_name": "ner", "to_name": "body"}
RESULT = [
    {**NAMES, "type": "labels", "value": {"start": start, "end": end, "text": TEXT[start:end], "labels": [kind]}}
    for start, end, kind in SPANS
]
TASKS = [
    {"id": 41, "data": {"body": TEXT, "source": "mail"}, "meta": {"batch": 2}, "annotations": [{"result": RESULT}]},
    {"id": 57, "data": {"body": "saw Bo and Ada", "source": "web"}, "annotations": [{"result": []}]},
]
PREDICTED = {"label-studio": "predictions"}  # the other tools have no place for them but that of labels
TOOLS = ["label-studio", "doccano", "brat"]


@pytest.fixture
def export(tmp_path):
    (tmp_path / "export.json").write_text(json.dumps(TASKS))
    return tmp_path / "export.json"


@pytest.fixture
def written(tabs_command, tmp_path):
    def write(*command, to):
        path = tmp_path / to
        done = tabs_command(*command, "--to", to, *["--out", path] * (to == "brat"))
        assert done.status == 0, done.err
        if to != "brat":
            path.write_text(done.out, encoding="utf-8")
        return path

    return write


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    tabs.train(samples.sentences(200), out=out, embedding_size=16, hidden_size=16, layers=1, lr=0.03, epochs=3)
    return out


def whole(sentence):
    return sentence.text, sentence.tokens, sentence.tags, sentence.fields


@pytest.mark.parametrize("to", [*TOOLS, "jsonl"])
def test_convert_keeps_ids_metadata_text_and_spans(export, written, to):
    assert list(map(whole, tabs.read(written("convert", export, to=to)))) == list(map(whole, tabs.read(export)))


@pytest.mark.slow
@pytest.mark.parametrize("to", [*TOOLS, "jsonl"])
def test_predictions_read_back(export, written, model, to):
    corpus, found = tabs.read(export), tabs.read(written("predict", model, export, to=to), tag_column=PREDICTED.get(to))
    wanted = [schemes.spans(result["tags"]) for result in tabs.load(model).predict(corpus)]
    assert any(wanted)
    assert [schemes.spans(one.tags) for one in found] == wanted
    assert [(one.text, one.tokens, one.fields) for one in found] == [(s.text, s.tokens, s.fields) for s in corpus]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["audit", "rank"])
@pytest.mark.parametrize("to", ["label-studio", "doccano"])
def test_audit_and_rank_write_their_suggestions_in_their_order(export, written, model, command, to):
    listed = [json.loads(line) for line in written(command, model, export, to="jsonl").read_text().splitlines()]
    assert sorted((one["sentence"], one["id"]) for one in listed) == [(0, 41), (1, 57)]
    found = tabs.read(written(command, model, export, to=to), tag_column=PREDICTED.get(to))
    assert [(one.fields["id"], one.text, schemes.spans(one.tags)) for one in found] == [
        (one["id"], one["text"], schemes.spans(one["suggested"])) for one in listed
    ]


@pytest.mark.slow
def test_label_studio_gets_its_own_data_and_names_back(export, written, model):
    tasks = json.loads(written("predict", model, export, to="label-studio").read_text())
    assert [(task["id"], task["data"]) for task in tasks] == [(task["id"], task["data"]) for task in TASKS]
    for task in tasks:
        ((prediction,), text) = task["predictions"], task["data"]["body"]
        assert 0 <= prediction["score"] <= 1
        assert prediction["result"]
        for region in prediction["result"]:
            assert NAMES.items() <= region.items()
            assert text[region["value"]["start"] : region["value"]["end"]] == region["value"]["text"]


def test_doccano_counts_as_a_browser_does(export, written):
    record = json.loads(written("convert", export, to="doccano").read_text().splitlines()[0])
    units = record["text"].encode("utf-16-le")
    assert [units[2 * start : 2 * end].decode("utf-16-le") for start, end, _ in record["label"]] == [
        "Dana\r\nEide",
        "Oslo",
    ]


def test_brat_breaks_a_span_at_a_line_end(export, written):
    folder = written("convert", export, to="brat")
    assert (folder / "41.txt").read_bytes() == TEXT.encode()
    assert (folder / "41.ann").read_text() == "T1\tPER 18 22;24 28\tDana Eide\nT2\tbig_LOC 37 41\tOslo\n"
    assert "[entities]\nPER\nbig_LOC\n" in (folder / "annotation.conf").read_text()


def test_brat_takes_any_id_and_writes_over_nothing(tabs_command, written, tmp_path):
    ids = ["../up", "A", "a", "a", "README", "007", 7, "", None, "x" * 400]
    (tmp_path / "in").write_text("\n".join(json.dumps({"id": id, "text": "Bo", "label": [[0, 2, "P"]]}) for id in ids))
    folder = written("convert", tmp_path / "in", to="brat")
    assert sorted(repr(one.fields["id"]) for one in tabs.read(folder)) == sorted(map(repr, ids))
    assert "not an empty folder" in tabs_command("convert", tmp_path / "in", "--to", "brat", "--out", folder).err
    assert "--out DIR" in tabs_command("convert", tmp_path / "in", "--to", "brat").err


def test_a_field_that_ours_would_hide_is_kept(written, tmp_path):
    (tmp_path / "in").write_text(json.dumps({"tokens": ["Bo"], "ner": ["B-P"], "label": "news"}))
    assert json.loads(written("convert", tmp_path / "in", to="doccano").read_text())["input_label"] == "news"


ODD = [
    "#",
    "# a",
    "#a",
    "-DOCSTART-",
    "\\-DOCSTART-",
    "New York",
    " ",
    '"',
    ",",
    "O",
    "1",
    "a/b",
    "(",
    "{",
    "😀",
    "é\xa0",
]
words = st.sampled_from([*ODD, "word", "text", "n't", "U.S."]) | st.text("ab.#-", min_size=1, max_size=4)
tag_sets = st.sampled_from([["O", "B-X", "I-X", "B-y z", "B-y_z"], ["O", "B", "I"], ["NN", "PRP$", ",", "#"]])
corpora = tag_sets.flatmap(
    lambda tags: st.lists(
        st.lists(st.tuples(words, st.sampled_from(tags)), min_size=1, max_size=4), min_size=1, max_size=3
    )
)


@pytest.mark.slow
@pytest.mark.parametrize("to", WRITERS)
@settings(max_examples=100)
@given(corpora)
def test_any_words_and_tags_read_back(to, tagged):
    sentences = [Sentence([word for word, _ in pairs], [tag for _, tag in pairs]) for pairs in tagged]
    has_entities = schemes.mark_spans(tag for one in sentences for tag in one.tags)
    for one in sentences if has_entities else ():
        one.tags = schemes.spell(schemes.spans(one.tags), len(one.tags))
    items = [Item(at, one, one.tags, {"tokens": one.tokens, "tags": one.tags}) for at, one in enumerate(sentences)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "out"
        text = "".join(WRITERS[to]([items], Output(has_entities, folder=path)))
        if to != "brat":
            path.write_text(text, encoding="utf-8")
        assert [(one.tokens, one.tags) for one in tabs.read(path)] == [(one.tokens, one.tags) for one in sentences]
