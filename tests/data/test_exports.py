"""Files as tools and people save them, which must be read right or refused, and never as something else."""

import gzip
import json

import pytest

import tabs
from tabs.data.corpus import Findings, ReadOptions
from tabs.data.reading import stream_sentences
from tabs.errors import InputError
from tests.data.files import entities, lines, table
from tests.samples import workbook

TEXT = "Mira Holt left Quito for Lima"
TAGS = "B-PER I-PER O B-LOC O B-LOC"
SPANS = [[0, 9, "PER"], [15, 20, "LOC"], [25, 29, "LOC"]]
WANTED = [("Mira Holt", "PER"), ("Quito", "LOC"), ("Lima", "LOC")]
VALUES = [{"start": start, "end": end, "labels": [kind]} for start, end, kind in SPANS]
RESULT = [{"type": "labels", "value": value} for value in VALUES]
TAGGED = list(zip(TEXT.split(), TAGS.split(), strict=True))
TREE = {"Mira": "(S*", "Lima": "*)"}
HIPE = "TOKEN\tNE-COARSE-LIT\tMISC\n"


def columns(line):
    return "".join(line(word, tag) + "\n" for word, tag in TAGGED)


def task(*annotations):
    return {"data": {"text": TEXT}, "annotations": annotations}


def webanno(features, cells):
    rows = (
        f"1-{at}\t{TEXT.index(word)}-{TEXT.index(word) + len(word)}\t{word}\t{cells(tag[2:] + '[1]' * (at < 3))}\t\n"
        for at, (word, tag) in enumerate(TAGGED, 1)
    )
    return f"#FORMAT=WebAnno TSV 3.3\n#T_SP=webanno.custom.Name|{features}\n\n\n#Text={TEXT}\n{''.join(rows)}"


READ = {
    "a skipped completion": lines(task({"result": RESULT}), task({"result": [], "skipped": True})),
    "ground truth": lines(task({"result": RESULT, "ground_truth": True}, {"result": []})),
    "an unopened task's file": {"1.json": lines(task({"result": RESULT})), "2.json": lines(task())},
    "an unopened task's row": table(["annotation_id", "label", "text"], [1, json.dumps(VALUES), TEXT], ["", " ", TEXT]),
    "an answer of its own": lines({"text": TEXT, "label": SPANS, "answer": "Lima"}),
    "the text as entity, and the last character as end": lines(
        {"text": TEXT, "ents": [{"entity": TEXT[s:e], "start": s, "end": e - 1, "entity_type": k} for s, e, k in SPANS]}
    ),
    "spans labelled with prefixes": lines(
        {"text": TEXT, "label": [[0, 4, "B-PER"], [5, 9, "I-PER"], [15, 20, "B-LOC"], [25, 29, "B-LOC"]]}
    ),
    "GLiNER with its types": lines(
        {"tokenized_text": TEXT.split(), "ner": [[0, 1, "PER"], [3, 3, "LOC"], [5, 5, "LOC"]], "label": ["PER", "LOC"]}
    ),
    "spaced tokens": table(["tokens", "ner_tags"], [TEXT, TAGS]),
    "tuples in cells": table(["tokens", "ner_tags"], [tuple(TEXT.split()), tuple(TAGS.split())]),
    "a dash for O": columns(lambda word, tag: f"{word} NN {'-' if tag == 'O' else f'{tag[2:]}_{tag[0]}'}"),
    "offsets before the word": columns(lambda word, tag: f"{TEXT.index(word)} {TEXT.index(word) + 4} {word} {tag}"),
    "an id comment as wide as a word": "# id 7f\tdomain=en\n" + columns(lambda word, tag: f"{word} _ _ {tag}"),
    "trees beside tags": columns(lambda word, tag: f"{word} {TREE.get(word, '*')} {tag}"),
    "packed parallel files": {"Words.gz": gzip.compress(TEXT.encode()), "Tags.gz": gzip.compress(TAGS.encode())},
    "brat with tabs": {"a.txt": TEXT, "a.ann": "".join(f"T{s}\t{k}\t{s}\t{e}\t{TEXT[s:e]}\n" for s, e, k in SPANS)},
    "brat's fragments with CRLF as one": {
        "a.txt": "\r\n" + TEXT.replace(" ", "\r\n", 1),
        "a.ann": "T1\tPER 1 5;6 10\tMira Holt\nT2\tLOC 16 21\tQuito\nT3\tLOC 26 30\tLima\n",
    },
    "WebAnno with a flag first": webanno("negated|kind", lambda kind: f"false\t{kind}" if kind else "_\t_"),
    "WebAnno with a note first": webanno(
        "note|kind", lambda kind: f"{'odd[1]' if 'PER' in kind else '*'}\t{kind}" if kind else "_\t_"
    ),
    "HIPE with an end inside a name": HIPE
    + columns(lambda word, tag: f"{word}\t{tag}\t{'EndOfSentence' if word == 'Mira' else '_'}"),
}


@pytest.mark.parametrize("name", READ)
def test_one_sentence_with_its_entities(saved, name):
    assert list(map(entities, tabs.read(saved(READ[name])))) == [WANTED]


@pytest.mark.parametrize(
    "content",
    [table(["input", "output"], [TEXT, TAGS], [TEXT, TAGS]), (columns(lambda word, tag: f"{word}|{tag}") + "\n") * 2],
    ids=["a header of other names", "word|TAG a line"],
)
def test_two_sentences_with_their_entities(saved, content):
    assert list(map(entities, tabs.read(saved(content)))) == [WANTED] * 2


def test_both_of_hipes_marks_end_a_sentence(saved):
    assert len(tabs.read(saved(HIPE + "a\tO\tEndOfSentence\nb\tO\tNoSpaceAfter|PySBDSegment\nc\tB-loc\t_\n"))) == 3


def test_a_type_that_looks_like_a_tag_stays(saved):
    assert entities(tabs.read(saved(lines({"text": TEXT, "label": [[0, 4, "B-cell"]]})))[0]) == [("Mira", "B-cell")]


def test_entities_in_a_column_of_an_unknown_name_are_chosen(saved):
    corpus = tabs.read(saved("word\tpos\tnamed\n" + columns(lambda word, tag: f"{word}\tNN\t{tag}")))
    assert corpus.findings.lines() == ["columns 1 (pos), 2 (named) hold tags; using 2 (named) (--tag-column)"]


@pytest.mark.parametrize("spelt", [float, str])
def test_offsets_may_have_been_through_a_spreadsheet(saved, spelt):
    triples = [[spelt(start), spelt(end), kind] for start, end, kind in SPANS]
    objects = [dict(zip(("start", "end", "label"), triple, strict=True)) for triple in triples]
    corpus = tabs.read(saved(lines({"text": TEXT, "label": triples}, {"text": TEXT, "label": objects})))
    assert list(map(entities, corpus)) == [WANTED] * 2
    with pytest.raises(InputError, match="a span needs a start"):
        tabs.read(saved(lines({"text": TEXT, "label": [[0, spelt(8.5), "PER"]]})))


def test_spans_may_mark_parts_of_words(saved):
    parts = [[0, 3, "STEM"], [9, 12, "STEM"], [18, 22, "STEM"]]
    corpus = tabs.read(saved(lines({"text": "sunlight seashore rainfall", "label": parts})))
    assert entities(corpus[0]) == [("sun", "STEM"), ("sea", "STEM"), ("rain", "STEM")]


def test_a_tag_column_that_was_meant_for_another_file_is_reported(saved):
    corpus = tabs.read(saved(lines({"text": TEXT, "label": SPANS})), tag_column="ner")
    assert entities(corpus[0]) == WANTED
    assert corpus.findings.lines() == ["no spans under ner; using label (--tag-column)"]


@pytest.mark.parametrize("form", ["{0}.{1}", "{0}:{1}", "{0}–{1}", "{1}-{2}"])
def test_rarer_spellings_mark_entities_too(saved, form):
    text = columns(lambda word, tag: f"{word} {tag if tag == 'O' else form.format(tag[0], tag[2:], tag[0].lower())}")
    assert tabs.read(saved(text))[0].tags == TAGS.split()


def test_a_star_above_a_bracket_in_prose_is_no_tree(saved):
    pieces = stream_sentences(
        str(saved("so a * b is c\nor see (d) for it\n")), ReadOptions(needs_tags=False), Findings()
    )
    assert [sentence.text for piece in pieces for sentence in piece] == ["so a * b is c", "or see (d) for it"]


def test_ends_that_are_one_short_are_refused_with_the_flag_that_reads_them(saved):
    path = saved(lines({"text": TEXT, "label": [[start, end - 1, kind] for start, end, kind in SPANS]}))
    with pytest.raises(InputError, match=r"corpus:1: most spans .* --offsets inclusive"):
        tabs.read(path)
    assert entities(tabs.read(path, offsets="inclusive")[0]) == WANTED


def test_korean_names_may_end_inside_words(saved):
    record = {"text": "민수가 서울에서 부산으로", "label": [[0, 2, "PER"], [4, 6, "LOC"], [9, 11, "LOC"]]}
    assert entities(tabs.read(saved(lines(record)))[0]) == [("민수", "PER"), ("서울", "LOC"), ("부산", "LOC")]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (table(["text", "label"], [TEXT, SPANS], [TEXT, str(SPANS)[:-9]]), {}, "corpus:3: 'label' holds"),
        (lines({"text": TEXT, "label": []}, {"text": TEXT, "label": ["news"]}), {}, "corpus:2: 'label' holds"),
        (lines(task({"result": [{"type": "choices", "value": {"choices": ["a"]}}]})), {}, "no label in it is a span"),
        (
            lines({"text": TEXT, "label": [[s, e, TEXT[s:e], k] for s, e, k in SPANS]}),
            {},
            "labels only repeat their text",
        ),
        (lines(*({"words": word, "labels": tag} for word, tag in TAGGED)), {}, "each record holds one word"),
        (table(["tokens", "tags"], ["['Mira', 'left'", "B-PER O"]), {}, "corpus:2: the list in 'tokens' is cut short"),
        (json.dumps([TAGGED]), {}, "corpus:1: expected an object like"),
        (columns(lambda word, tag: f"{word} {word.lower()} {tag}"), {"tag_column": 1}, "repeats the words"),
        ("a\2b\tO\2B-LOC\nc\2d\tO\2O\n", {}, "not a layout"),
        (
            {"a.src": "we eat bread\nit rains now\ngo away\n", "a.tgt": "vi spiser mat\ndet regner her\ndra bort\n"},
            {},
            "twice",
        ),
        ({"a.txt": "Then " + TEXT, "a.ann": "T1\tPER 0 4;15 20\tMira Quito\n"}, {}, "a.ann:1: the span 'Mira' is not"),
        (HIPE + "Mira\t_\t_\nleft\t_\t_\n", {}, "corpus:2: column NE-COARSE-LIT is empty"),
        ("a 0 0 [WORD] NNP * - - - - (PER) -\na 0 1 [WORD] VBD * - - - - * -\n", {}, "corpus:1: a skeleton"),
    ],
    ids=lambda value: "" if len(str(value)) > 40 else None,
)
def test_what_would_be_misread_is_refused(saved, content, options, message):
    with pytest.raises(InputError, match=message):
        tabs.read(saved(content), **options)


def texts_to_tag(path):
    return [one.text for piece in stream_sentences(str(path), ReadOptions(), Findings()) for one in piece if one.tokens]


@pytest.mark.parametrize(
    "text",
    [
        "Body, mind and soul\nHello there, Mira\nGood day, Holt",
        "O menino saiu.\nO gato dormiu.",
        "T1 was 10 20 ms",
        "我明天要去北京。\n\n他昨天来了上海。",
    ],
)
def test_prose_that_looks_like_a_layout(saved, text):
    assert texts_to_tag(saved(text)) == list(filter(None, text.split("\n")))


@pytest.mark.parametrize("texts", [["We met, then left.", TEXT], ["我明天要去北京。", "他昨天来了上海。"]])
def test_a_table_of_texts_to_tag(saved, texts):
    rows = [["text"], *([text] for text in texts)]
    for content in (table(*rows), workbook(*rows), table(["id", "text"], *enumerate(texts))):
        assert texts_to_tag(saved(content, "texts.csv")) == texts


def test_keywords_beside_a_text_are_not_its_tags(saved):
    texts = ["We met, then left.", TEXT]
    assert texts_to_tag(saved(lines(*({"text": text, "tags": list("abcd")} for text in texts)))) == texts


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (table(["id", "review"], [1, TEXT]), "--word-column. If it is raw text, pass --format text"),
        (workbook([TEXT], [TEXT]), "needs a header"),
        (json.dumps([TEXT, TEXT]), "expected an object"),
        ("Blood type O\nGroup O\n", "pass --format text"),
    ],
    ids=["csv", "xlsx", "json", "uneven"],
)
def test_input_to_tag_that_is_unclear_is_refused(saved, content, message):
    with pytest.raises(InputError, match=message):
        texts_to_tag(saved(content, "texts.csv"))


@pytest.mark.parametrize(
    "record",
    [
        {"tokens": ["Mira", "left"], "tags": ["B-PER", "O"], "spans": [{"start": 1, "end": 2, "label": "ACT"}]},
        {"text": "Limaan Limaan Limaan", "tokens": ["Lima", "an"] * 3, "tags": ["B-LOC", "O"] * 3},
    ],
)
def test_doccano_reads_back_its_own_spans(saved, tabs_command, record):
    (back,) = tabs.read(saved(tabs_command("convert", saved(lines(record)), "--to", "doccano").out))
    assert (back.tokens, back.tags) == (record["tokens"], record["tags"])
