"""Records wherever a file has them, spans whatever their parts are called, and the flags for the rest."""

import json
import re
from pathlib import Path

import pytest

import tabs
from tabs.data.corpus import Findings, ReadOptions
from tabs.data.reading import stream_sentences
from tabs.errors import InputError
from tests.data.files import entities, lines

TEXT = "Mira Holt left Quito today"
WORDS, TAGS = TEXT.split(), ["B-PER", "I-PER", "O", "B-LOC", "O"]
SPANS, IN_WORDS = [(0, 9, "PER"), (15, 20, "LOC")], [(0, 2, "PER"), (3, 4, "LOC")]
WANTED = [("Mira Holt", "PER"), ("Quito", "LOC")]
RECORD = {"text": TEXT, "entities": SPANS}


def in_text(make, key="entities"):
    return {"text": TEXT, key: [make(*span) for span in SPANS]}


def in_words(make):
    return {"tokens": WORDS, "mentions": [make(*span) for span in IN_WORDS]}


def named(*keys):
    return lambda *span: dict(zip(keys, span, strict=True))


PLAIN = {
    "camel case": in_text(named("startOffset", "endOffset", "displayName"), "textSegmentAnnotations"),
    "capitals": in_text(named("BeginOffset", "EndOffset", "Type"), "Entities"),
    "a length": in_text(lambda s, e, k: {"offset": s, "length": e - s, "category": k}),
    "a quoted last character": in_text(lambda s, e, k: {"startPos": s, "endPos": e - 1, "entity": k, "v": TEXT[s:e]}),
    "an object of edges": in_text(lambda s, e, k: {"entity_index": {"begin": s, "end": e}, "entity_type": k}, "list"),
    "a pair of edges": in_text(lambda s, e, k: {"type": k, "char_span": [s, e], "tok_span": [0, 1]}, "entity_list"),
    "a pair and a label": in_text(lambda s, e, k: [[s, e], k]),
    "every character": in_text(lambda s, e, k: {"index": list(range(s, e)), "type": k}),
    "every word": in_words(lambda s, e, k: {"offset": list(range(s, e)), "type": k}),
    "quoted words": in_words(lambda s, e, k: {"token_start": s, "token_end": e, "tag": k, "is": " ".join(WORDS[s:e])}),
    "spans in an object": {"text": TEXT, "job": {"annotations": {"entities": SPANS}}},
    "all in an object": {"id": 1, "data": RECORD},
    "an object for each word": {"words": [{"word": w, "pos": "X", "ner": t} for w, t in zip(WORDS, TAGS, strict=True)]},
    "a list of such objects": [[{"token": word, "tag": tag} for word, tag in zip(WORDS, TAGS, strict=True)]],
    "beside other lists": {"intents": [{"name": "a"}], "entities": [{"name": "PER"}], "utterances": [RECORD]},
    "in documents": [{"title": "a", "parts": [{"sentences": [{"tokens": WORDS, "tags": TAGS}]}]}],
    "under its id": {"doc-1": RECORD},
    "gold beside a tagger's output": {"tokens": WORDS, "ner": ["B-X"] * 5, "golden-mentions": SPANS, "text": TEXT},
    "places in a list": in_text(lambda s, e, k: {"infons": {"type": k}, "locations": [{"offset": s, "length": e - s}]}),
    "a list of pairs": in_text(lambda s, e, k: {"type": k, "text": [TEXT[s:e]], "offsets": [[s, e]]}),
    "spans spelt in a string": {"text": TEXT, "spans": str([named("start", "end", "label")(*span) for span in SPANS])},
    "rows in objects": {"features": [{"name": "tokens"}], "rows": [{"row": {"tokens": WORDS, "ner_tags": TAGS}}]},
    "a DataFrame's columns": {"text": {"0": TEXT}, "label": {"0": SPANS}},
    "a document's spans": {"doc_key": "a", "sentences": [WORDS[:3], WORDS[3:]], "ner": [[0, 1, "PER"], [3, 3, "LOC"]]},
    "spaced tags beside listed words": {"tokens": WORDS, "tags": " ".join(TAGS)},
}


@pytest.mark.parametrize("name", PLAIN)
def test_plain_cases_need_no_flag(saved, name):
    assert list(map(entities, tabs.read(saved(json.dumps(PLAIN[name], indent=1))))) == [WANTED]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (in_text(named("von", "bis", "art")), {"span_fields": "von,bis,art"}),
        (in_text(named("von", "bis", "art"), "funde"), {"span_fields": "von, bis, art"}),
        (in_text(named("start", "end", "art")), {"span_fields": "start,end,art"}),
        (in_text(lambda s, e, k: {"at": s, "len": e - s, "is": {"a": k}}), {"span_fields": "at,len,is.a"}),
        (in_text(lambda s, e, k: [TEXT[s:e], s, e, k]), {"span_fields": "1,2,3"}),
        (in_words(lambda s, e, k: {"wo": list(range(s, e)), "art": k}), {"span_fields": "wo,art"}),
        ({"train": [RECORD], "test": [{"text": "a", "entities": []}]}, {"records": "train"}),
        ({"train": RECORD, "test": RECORD}, {"records": "train"}),
        ({"text": "a title", "sentences": [RECORD]}, {"records": "sentences"}),
        ({"a": {"rows": [RECORD]}, "b": {"rows": [{"text": "a"}]}}, {"records": "*.rows"}),
        ({"review": TEXT, "entities": SPANS}, {"word_column": "review"}),
        ({"rows": [{"in": {"review": TEXT}, "entities": SPANS}]}, {"word_column": "in.review"}),
        (
            {"text": TEXT, "by": {"a": {"mentions": SPANS}, "b": {"mentions": SPANS[:1]}}},
            {"tag_column": "by.a.mentions"},
        ),
    ],
    ids=lambda value: str(value) if len(value) == 1 and isinstance(*value.values(), str) else "",
)
def test_the_one_flag_that_the_message_names_reads_the_file(saved, content, options):
    path = saved(json.dumps(content))
    with pytest.raises(InputError) as refusal:
        tabs.read(path)
    assert set(re.findall(r"--([a-z-]+)", str(refusal.value))) == {name.replace("_", "-") for name in options}
    assert list(map(entities, tabs.read(path, **options))) == [WANTED]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"text": TEXT, "entities": [{"text": "Quito", "label": "LOC"}]}, "a span needs a start"),
        ({"text": TEXT, "stars": 3}, "none of its records has spans"),
        ({"stars": 3}, "no field is named for a text"),
        ({"text": TEXT, "entities": IN_WORDS}, "its spans seem to count words"),
        (
            in_words(lambda s, e, k: {"start": s + 1, "end": e + 1, "type": k, "text": WORDS[s]}),
            "most spans quote other",
        ),
        ({"sentences": [WORDS, WORDS], "ner": [[[0, 1, "PER"]]]}, "'sentences' has 2 sentences, so 'ner' needs"),
        ({"sentences": [["Hi"], WORDS], "ner": [[], [[3, 3, "LOC"]]]}, "do its spans count from the start"),
    ],
)
def test_no_flag_is_named_where_none_would_help(saved, content, message):
    with pytest.raises(InputError, match=f"corpus:1: {message}") as refusal:
        tabs.read(saved(json.dumps(content)))
    assert "--" not in str(refusal.value)


def mention(sentence, start, end, kind):
    return {"name": " ".join(WORDS[start:end]), "sent_id": sentence, "pos": [start, end], "type": kind}


PASSAGE = {"id": "1", "type": "title", "text": [TEXT], "offsets": [[0, len(TEXT)]]}
IN_PASSAGES = [{"id": "2", "type": k, "text": [TEXT[s:e]], "offsets": [[s, e]], "normalized": []} for s, e, k in SPANS]
BY_ENTITY = [[mention(1, *IN_WORDS[0])], [mention(0, *IN_WORDS[1]), mention(1, *IN_WORDS[1])]]
RELATION = {"r": "P551", "h": 0, "t": 1, "evidence": [1]}
QUESTION = {"context": TEXT, "query": "people by name", "entity_label": "PER", "impossible": False, "qas_id": "0.1"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"id": "0", "passages": [PASSAGE], "entities": IN_PASSAGES, "events": []}, "no field is named for a text"),
        ({"id": "0", "passages": [PASSAGE], "entities": []}, "no field is named for a text"),
        ({"title": "A trip", "sents": [WORDS] * 3, "vertexSet": BY_ENTITY, "labels": [RELATION]}, "its spans are not"),
        ({"sentences": [WORDS] * 2, "entities": BY_ENTITY}, "its spans are not grouped by the sentences"),
        (QUESTION | {"start_position": [0], "end_position": [1], "span_position": ["0;1"]}, "no field is named"),
    ],
    ids=["BigBio", "BigBio without entities", "DocRED", "as many entities as sentences", "MRC-NER"],
)
def test_layouts_that_no_flag_reads_are_refused_without_one(saved, content, message):
    for path in (saved(lines(content, content)), saved(json.dumps([content]), "list")):
        with pytest.raises(InputError, match=f":1: {message}") as refusal:
            tabs.read(path)
        assert "--" not in str(refusal.value)


@pytest.mark.parametrize("first", [0, 1, 17])
def test_spans_may_have_the_number_of_the_sentence_that_lists_them(first):
    groups = [[mention(first + at, *span) for span in IN_WORDS] for at in range(2)]
    assert list(map(entities, tabs.read([{"sentences": [WORDS] * 2, "entities": groups}]))) == [WANTED] * 2


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"doc_id": 1, "tokens": ["Hi"], "ner": []}, {"doc_id": 1, "tokens": WORDS, "ner": [[1, 3, "PER"]]}),
        ({"doc_id": 1, "tokens": ["Hi"], "ner": None}, {"doc_id": 1, "tokens": WORDS, "ner": [[1, 3, "PER"]]}),
        ({"text": "Bo.", "ner": [[0, 2, "PER"]]}, {"text": TEXT, "ner": [[4, 13, "PER"], [19, 24, "LOC"]]}),
    ],
    ids=["a document's id", "after an unlabelled record", "whole words"],
)
def test_records_whose_spans_count_through_their_document_are_refused(first, second):
    with pytest.raises(InputError, match="do its spans count from the start of the document"):
        tabs.read([first, second], offsets="plain")


@pytest.mark.parametrize(("start", "quoted"), [(0, {"text": "Mira Holt"}), (3, {})], ids=["a quote", "the range"])
def test_records_whose_spans_show_that_they_count_through_their_document(start, quoted):
    first = {"tokens": ["Bo"], "ner": [{"start": 0, "end": 1, "type": "PER", "text": "Bo"}]}
    second = {"tokens": WORDS, "ner": [{"start": start + 1, "end": start + 3, "type": "PER"} | quoted]}
    assert entities(tabs.read([first, second], offsets="plain")[1]) == [(" ".join(WORDS[start : start + 2]), "PER")]


@pytest.mark.parametrize("ids", [({}, {}), ({"doc_id": 1}, {"doc_id": 2})])
def test_spans_that_only_happen_to_fit_a_document_count_from_their_record(ids):
    records = [ids[0] | {"tokens": ["Hi"], "ner": []}, ids[1] | {"tokens": WORDS, "ner": IN_WORDS[1:]}]
    assert entities(tabs.read(records, offsets="plain")[1]) == WANTED[1:]


def test_the_manuals_example(saved):
    page = (Path(__file__).parents[2] / "docs/formats.md").read_text(encoding="utf-8")
    flags, content = re.search(r"needs `(--records.*?)`:\s*```json(.*?)```", page, re.S).groups()
    options = {name.replace("-", "_"): value for name, value in re.findall(r"--(\S+) (\S+)", flags)}
    assert list(map(entities, tabs.read(saved(content), **options))) == [[("Ada", "PER")]]


def test_a_wrong_path_or_list_of_parts_is_named(saved):
    with pytest.raises(InputError, match="corpus:1: no 'tarin' in "):
        tabs.read(saved(json.dumps({"train": [RECORD]})), records="tarin")
    with pytest.raises(InputError, match="span_fields must be START,END,LABEL"):
        tabs.read([RECORD], span_fields="start")


def test_lists_of_two_words_each_are_no_starts_and_ends():
    assert entities(tabs.read([{"sentence": WORDS, "ner": [{"index": [0, 1], "type": "PER"}]}] * 60)[0]) == WANTED[:1]


def test_listed_words_with_a_gap_give_two_entities():
    spans = [{"index": [0, 3], "type": "A"}, {"index": [4], "type": "B"}]
    corpus = tabs.read([{"sentence": WORDS, "ner": spans}])
    assert (corpus[0].tags, corpus.findings.problems.total()) == (["B-A", "O", "O", "B-A", "B-B"], 1)


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("before", [0, 5])
def test_spans_count_from_the_sentence_or_the_document(saved, before, last):
    spans = [*IN_WORDS, (4, 5, "DATE")]
    ner = [[[start + at, end + at - last, kind] for start, end, kind in spans] for at in (0, before)]
    document = {"sentences": [WORDS, WORDS], "ner": ner, "clusters": [[[0, 1], [5, 6]]]}
    documents = [{"doc_key": key} | document for key in "ab"]
    for source in (documents, saved(lines(*documents), "lines"), saved(json.dumps(documents))):
        corpus = tabs.read(source)
        assert list(map(entities, corpus)) == [[*WANTED, ("today", "DATE")]] * 4
        assert [sentence.fields["doc_key"] for sentence in corpus] == list("aabb")


def test_a_list_of_keywords_stays_in_input_to_be_tagged(saved):
    path = saved(lines({"tokens": WORDS, "tags": ["travel"]}))
    assert next(stream_sentences(str(path), ReadOptions(), Findings()))[0].fields == {"tags": ["travel"]}


def test_input_to_be_tagged_loses_its_labels_and_keeps_another_models_predictions(saved):
    path = saved(lines({"text": TEXT, "prediction": [["PER", 0, 4]], "annotation": [["PER", 0, 9]]}))
    assert next(stream_sentences(str(path), ReadOptions(), Findings()))[0].fields == {"prediction": [["PER", 0, 4]]}


def test_parts_of_speech_that_are_letters_are_no_nested_layers(saved):
    assert tabs.read(saved("a S N1\nb V V1\nc S N2\nd E S\n"))[0].tags == ["N1", "V1", "N2", "S"]


FULL = ["B-PER", "O", "B-LOC", "O", "B-PER", "O", "O", "O"] * 4


@pytest.mark.parametrize(
    "sparse",
    [["B-PER", "I-PER", "I-PER"], ["O", "B-LOC", "O"], ["B-FAC", "I-FAC", "O"]],
    ids=["around others", "beside others", "of another type"],
)
@pytest.mark.parametrize("order", [1, -1])
def test_of_nested_layers_the_fullest_is_taken(saved, sparse, order):
    words, layers = list("abcdefgh") * 4, [FULL, sparse + ["O"] * 29][::order]
    columns = "".join("\t".join(row) + "\n" for row in zip(words, *layers, strict=True))
    for content in (columns, lines({"tokens": words, "one": layers[0], "two": layers[1]})):
        assert tabs.read(saved(content))[0].tags == FULL
        assert tabs.read(saved(re.sub("[BI]-", "", content)))[0].tags == FULL
