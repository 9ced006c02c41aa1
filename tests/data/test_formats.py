"""Spreadsheets, JSON and a sentence a line; round trips; and a fuzzer over every parser of ours."""

import csv
import functools
import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabs.data import schemes
from tabs.data.corpus import Findings, ReadOptions
from tabs.data.reading import read_corpus, stream_sentences
from tabs.errors import InputError
from tests.samples import workbook

WANTED = [
    (["Zoë", "Lund", "said", '"', "NA", ","], ["B-PER", "I-PER", "O", "O", "O", "O"]),
    (["null", "in", "Lima"], ["O", "O", "B-LOC"]),
]
TEXTS = ['Zoë Lund said " NA,', "null in Lima"]
SPANS = [(0, 8, "PER"), (8, 12, "LOC")]
ROWS = [[at, word, tag] for at, pair in enumerate(WANTED, 1) for word, tag in zip(*pair, strict=True)]
SPARSE = [[f"Sentence: {at}" if word in ("Zoë", "null") else "", word, tag] for at, word, tag in ROWS]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def as_conll(records):
    rows = (zip(*list(record.values())[-2:], strict=True) for record in records)
    return "".join("".join(f"{word}\t{tag}\n" for word, tag in pairs) + "\n" for pairs in rows)


def with_spans(make):
    return [make(text, *span) for text, span in zip(TEXTS, SPANS, strict=True)]


def label_studio(text, start, end, label):
    result = {"type": "labels", "value": {"start": start, "end": end, "text": text[start:end], "labels": [label]}}
    return {"data": {"text": text}, "annotations": [{"result": [result]}]}


RECORDS = [{"id": 1, "tokens": words, "ner_tags": tags} for words, tags in WANTED]
FILES = {
    "word/TAG": "".join(" ".join(f"{w}/{t}" for w, t in zip(*pair, strict=True)) + "\n" for pair in WANTED),
    "word|POS|TAG": "".join(" ".join(f"{w}|X|{t}" for w, t in zip(*pair, strict=True)) + "\n" for pair in WANTED),
    "csv": as_csv([["sentence_id", "word", "tag"], *ROWS]),
    "csv, ids on first rows": as_csv([["Sentence #", "Word", "Tag"], *SPARSE]),
    "csv, semicolons and a title": as_csv([["My corpus"], [], ["sentence", "token", "label"], *ROWS], delimiter=";"),
    "csv, all quoted": as_csv([["sent_id", "word", "ner"], *ROWS], quoting=csv.QUOTE_ALL),
    "csv, nothing quoted": "sentence_id,word,tag\n" + "".join(f"{at},{word},{tag}\n" for at, word, tag in ROWS),
    "csv, no header": as_csv(ROWS),
    "csv, empty rows": as_csv(
        [["word", "tag"], *(row[1:] for row in ROWS[:6]), ["", ""], *(row[1:] for row in ROWS[6:])]
    ),
    "tsv, quoted": as_csv([["sentence_id", "word", "tag"], *ROWS], delimiter="\t"),
    "tsv, unquoted": "Sentence #\tWord\tTag\n" + "".join("\t".join(row) + "\n" for row in SPARSE),
    "xlsx": workbook(["My corpus"], [], ["Sentence #", "Word", "Tag"], *SPARSE),
    "jsonl": lines(RECORDS),
    "json": json.dumps(RECORDS, indent=1),
    "json, wrapped": json.dumps({"version": 1, "data": RECORDS}),
    "json, by column": json.dumps({"words": [words for words, _ in WANTED], "labels": [tags for _, tags in WANTED]}),
    "label studio": json.dumps(with_spans(label_studio)),
    "label studio, min": json.dumps(
        with_spans(lambda t, s, e, k: {"text": t, "label": [{"start": s, "end": e, "labels": [k]}]})
    ),
    "doccano": lines(with_spans(lambda t, *span: {"text": t, "label": [span]})),
    "doccano, entities": lines(
        with_spans(lambda t, s, e, k: {"text": t, "entities": [{"start_offset": s, "end_offset": e, "label": k}]})
    ),
    "prodigy": lines(
        with_spans(lambda t, s, e, k: {"text": t, "spans": [{"start": s, "end": e, "label": k}], "answer": "accept"})
    ),
    "conll": as_conll(RECORDS),
    "csv, a sentence a row": as_csv([["text", "labels"], *([" ".join(part) for part in pair] for pair in WANTED)]),
    "csv, lists in cells": as_csv([["tokens", "ner_tags"], *WANTED]),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("formats") / "corpus"

    def read(content, reader=read_corpus, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return reader(str(path), ReadOptions(**options))

    return read


def pairs(corpus):
    return [(sentence.tokens, sentence.tags) for sentence in corpus.sentences]


def streamed(name, options, **size):
    return [[sentence.tokens for sentence in piece] for piece in stream_sentences(name, options, Findings(), **size)]


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_sentences(read, name):
    assert pairs(read(FILES[name])) == WANTED
    assert read(FILES[name], streamed) == [[words for words, _ in WANTED]]


def test_what_spans_do_not_fit_is_counted(read):
    tokens = [{"start": 0, "end": 8}, {"start": 9, "end": 12}]
    spans = [{"start": 0, "end": 4, "label": "A"}, {"start": 0, "end": 2, "label": "B"}]
    corpus = read(
        lines([{"text": "Oslofans won", "tokens": tokens, "spans": spans}, {"text": "x", "answer": "reject"}])
    )
    assert pairs(corpus) == [(["Os", "lo", "fans", "won"], ["B-A", "I-A", "O", "O"])]
    assert {name[:9]: count for name, count in corpus.findings.problems.items()} == {
        "span edge": 2,
        "span that": 1,
        "record th": 1,
    }


def test_offsets_counted_in_utf16(read):
    task = label_studio("😀 in Lima", 5, 9, "LOC")
    task["annotations"][0]["result"][0]["value"] |= {"start": 6, "end": 10}
    assert read(json.dumps([task])).sentences[0].tags == ["O", "O", "B-LOC"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a/X b/Y\nc/X d e/Y f/X\n", "corpus:2: 'd' is not like word/TAG"),
        ("sentence_id,word,tag\n1,a,O\n1,b\n1,c,O\n", "corpus:3: 2 cells where other rows have 3"),
        ("word,tag\n" + "a,O\n" * 300, "--sentence-column"),
        ("text,labels\nto Lima now,O B-LOC\n", "corpus:2: 3 words in 'text' but 2 tags"),
        ('{"tokens": ["a"], "tags": ["O"]}\n{"tokens": ["a"], "tags": []}', "corpus:2: 1 words in 'tokens' but 0 tags"),
        ('{"tokens": ["a"], "tags": ["O"]}\n{"tokens": [', "corpus:2: not valid JSON"),
        ('{"tokens": ["a"], "y": ["O"]}', "corpus:1: .*--tag-column"),
        ('{"text": "ab", "label": [[0, 9, "X"]]}', "corpus:1: the span from 0 to 9 is outside"),
        ('{"text": "ab", "comment": "no spans"}', "none of its records has spans"),
        pytest.param('{"a": ' + "[" * 100_000, "nested too deeply", id="deep"),
        (b"PK\x03\x04 and nothing more", "not a readable xlsx workbook"),
    ],
)
def test_broken_files_are_named_with_their_line(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("name", ["conll", "jsonl", "word/TAG"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_input_to_be_tagged_comes_in_pieces(read, name, pack):
    pieces = read(pack(FILES[name].encode() * 40), functools.partial(streamed, piece_bytes=500))
    assert len(pieces) > 3
    assert [words for piece in pieces for words in piece] == [words for words, _ in WANTED] * 40


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        (
            "Ada's in the U.S., isn't she?\n\nहिन्दी 1,000.5",
            [["Ada", "'s", "in", "the", "U.S.", ",", "isn't", "she", "?"], [], ["हिन्दी", "1,000.5"]],
        ),
        ("I met Ada .\nI left NATO .\n", [["I", "met", "Ada", "."], ["I", "left", "NATO", "."]]),
        ("Hello, world\nBye, now\n", [["Hello", ",", "world"], ["Bye", ",", "now"]]),
        ("I live in Paris\nI work in Rome\n", [["I", "live", "in", "Paris"], ["I", "work", "in", "Rome"]]),
        ("We like IBM\nHe joined NATO\n", [["We", "like", "IBM"], ["He", "joined", "NATO"]]),
        ("It costs 1,000", [["It", "costs", "1,000"]]),
        ("The\tdet\ncat\tnoun\n", [["The", "cat"]]),
        ("one\nword\n\neach\n", [["one", "word"], ["each"]]),
    ],
)
def test_raw_text_is_told_from_columns(read, content, wanted):
    assert read(content, streamed) == [wanted]


def test_sentence_ids_may_start_again_in_each_document(read):
    content = "doc_id,sent_id,word,tag\na,0,Ada,B-PER\na,0,left,O\nb,0,Lima,B-LOC\n"
    assert pairs(read(content)) == [(["Ada", "left"], ["B-PER", "O"]), (["Lima"], ["B-LOC"])]


def test_entity_types_without_prefixes_are_entities(tmp_path):
    (tmp_path / "f").write_text("Ada PERSON\nLund PERSON\nwas O\nnot O\nin O\nold O\nLima PLACE\n")
    assert "pass --scheme IO" in "".join(read_corpus(str(tmp_path / "f")).findings.lines())
    for options in (ReadOptions(), ReadOptions(scheme="IO")):
        (sentence,) = read_corpus(str(tmp_path / "f"), options).sentences
        assert sentence.tags == ["B-PERSON", "I-PERSON", "O", "O", "O", "O", "B-PLACE"]
    assert read_corpus(str(tmp_path / "f"), ReadOptions(scheme="plain"))[0].tags[0] == "PERSON"


words = st.text("abé#\"',;/| ", min_size=1, max_size=5).map(lambda word: f"a{word}b") | st.sampled_from(
    ["#", '"', "NA", ","]
)
sentences = st.lists(
    st.lists(st.tuples(words, st.sampled_from(["O", "B-X", "I-X", "B-y-z"])), min_size=1, max_size=6),
    min_size=1,
    max_size=5,
)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["conll", "jsonl", "csv"])
@settings(max_examples=60)
@given(sentences, st.sampled_from([name for name in schemes.SCHEMES if name != "IO"]))
def test_formats_and_schemes_round_trip(read, form, tagged, scheme):
    entities = [([word for word, _ in pairs], schemes.spans([tag for _, tag in pairs])) for pairs in tagged]
    records = [{"tokens": words, "tags": schemes.spell(found, len(words), scheme)} for words, found in entities]
    rows = [[at, *pair] for at, record in enumerate(records) for pair in zip(*record.values(), strict=True)]
    content = {"csv": as_csv([["sentence_id", "word", "tag"], *rows]), "conll": as_conll(records)}.get(
        form, lines(records)
    )
    assert pairs(read(content)) == [(words, schemes.spell(found, len(words))) for words, found in entities]


OTHERS = [
    "(S (NP (NN a)) (VB b))\n",
    "# c\n1\ta\ta\tX\tX\t_\t0\t_\t_\t_\n",
    "# global.columns = ID FORM NER\n1\ta\tO\n",
]
SEEDS = [content.encode() for content in [*FILES.values(), *OTHERS] if isinstance(content, str)]
JUNK = st.binary(max_size=3) | st.sampled_from(
    [bytes([byte]) for byte in b'\n\t ,;"#()[]{}:/|-0'] + [b"null", b"[]", b"{}", b"-1", b'""']
)


@pytest.mark.slow
@settings(max_examples=1500)
@given(st.sampled_from(SEEDS), st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), JUNK), min_size=1, max_size=4))
def test_damaged_files_give_sentences_or_a_clean_error(read, content, edits):
    for where, removed, inserted in edits:
        at = int(where * len(content))
        content = content[:at] + inserted + content[at + removed :]
    try:
        read(content, streamed)
        assert all(len(words) == len(tags) > 0 for words, tags in pairs(read(content)))
    except InputError as error:
        assert "corpus" in str(error)
