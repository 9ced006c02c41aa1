"""Which column is the tags, and lines that differ from the others."""

import io
from itertools import permutations

import pytest

import tabs
from tabs.data.corpus import Findings, ReadOptions
from tabs.data.reading import stream_sentences
from tabs.errors import InputError
from tests.data.files import lines, table

WORDS = [["Mira", "Holt", "left", "for", "Quito"], ["We", "saw", "Lima"]]
TAGS = [["B-PER", "I-PER", "O", "O", "B-LOC"], ["O", "O", "B-LOC"]]
LAYERS = {
    "ner": TAGS,
    "pos": [["NNP", "NNP", "VBD", "IN", "NNP"], ["PRP", "VBD", "NNP"]],
    "chunk": [["B-NP", "I-NP", "B-VP", "B-PP", "B-NP"], ["B-NP", "B-VP", "B-NP"]],
    "space": [list("+++--"), list("++-")],
}
WANTED = list(zip(WORDS, TAGS, strict=True))
ROWS = [(at, word, tag) for at, pair in enumerate(WANTED) for word, tag in zip(*pair, strict=True)]


def pairs(corpus):
    return [(sentence.tokens, sentence.tags) for sentence in corpus]


def columns(*layers, delimiter=" "):
    sentences = (zip(*rows, strict=True) for rows in zip(WORDS, *layers, strict=True))
    return "".join("".join(delimiter.join(row) + "\n" for row in rows) + "\n" for rows in sentences)


def written(line, above=""):
    rows = ([line(at, *pair) for at, pair in enumerate(zip(*one, strict=True), 1)] for one in WANTED)
    return "".join(above + "\n".join(own) + "\n\n" for own in rows)


def conllu(misc):
    return written(lambda at, word, tag: f"{at}\t{word}\t_\tX\t_\t_\t0\tdep\t_\t{misc(tag)}")


@pytest.mark.parametrize("order", list(permutations(LAYERS)), ids=" ".join)
def test_entities_win_wherever_they_stand(saved, order):
    layers = [LAYERS[name] for name in order]
    records = [{"tokens": words} | {name: LAYERS[name][at] for name in order} for at, words in enumerate(WORDS)]
    header = "\t".join(["word", *order]).replace("ner", "names") + "\n"
    for content in (columns(*layers), header + columns(*layers, delimiter="\t"), lines(*records)):
        assert pairs(tabs.read(saved(content))) == WANTED


def test_signs_lose_to_parts_of_speech_and_those_to_types_without_prefixes(saved):
    types = [[tag[2:] or tag for tag in tags] for tags in TAGS]
    assert [one.tags for one in tabs.read(saved(columns(LAYERS["pos"], LAYERS["space"])))] == LAYERS["pos"]
    assert pairs(tabs.read(saved(columns(types, LAYERS["pos"])), scheme="IO")) == WANTED


def test_a_name_chooses_among_numbered_tags():
    assert tabs.read([{"tokens": ["a", "b"], "ner_tags": [1, 0], "pos_tags": [7, 8]}])[0].tags == ["1", "0"]


def test_a_slip_in_the_entities_does_not_hand_the_choice_to_another_column(saved):
    with pytest.raises(InputError, match="'Holt' has the tag 'PER'"):
        tabs.read(saved(columns(TAGS, LAYERS["pos"]).replace("I-PER", "PER")))


def test_the_files_of_a_folder_use_the_same_column(saved):
    folder = saved({"a": columns(LAYERS["chunk"], TAGS), "b": "It B-NP O\nrains B-VP O\n"})
    with pytest.raises(InputError, match="--tag-column"):
        tabs.read(folder)
    assert pairs(tabs.read(folder, tag_column=2)) == [*WANTED, (["It", "rains"], ["O", "O"])]


def with_link(delimiter):
    return written(lambda at, word, tag: delimiter.join([word, tag, *["Q12", "ann"] * (tag != "O")]))


def in_a_line(item):
    return "".join(" ".join(map(item, *pair)) + "\n" for pair in WANTED)


READ = {
    "0 for O": (columns(TAGS).replace(" O", " 0"), {}),
    "0 for O in IOB1": (columns(TAGS).replace(" O", " 0").replace("B-", "I-"), {}),
    "0 for O without prefixes": (written(lambda at, word, tag: f"{word} {tag[2:] or 0}"), {"scheme": "IO"}),
    "ids with underscores": (table(["id", "word", "tag"], *([f"s_{at}", *row] for at, *row in ROWS)), {}),
    "a language before each word": (written(lambda at, word, tag: f"zh-yue:{word}\t{tag}"), {}),
    "cells after an entity": (with_link("\t"), {}),
    "cells after an entity, under a header": ("word\ttag\tlink\tby\n" + with_link("\t"), {}),
    "cells after a named column": (with_link(" "), {"tag_column": 1}),
    "an empty last cell": (written(lambda at, word, tag: f"{word}\t{tag}\t{'odd' * (at > 1)}"), {}),
    "comments with a tab": (written(lambda at, word, tag: f"{word}\t{tag}", "# WORD\tTAG\n#text\ta b c\n"), {}),
    "word_TAG": (in_a_line("{}_{}".format), {}),
    "word_B_TYPE": (in_a_line("{}_{}".format).replace("-", "_"), {}),
    "word\\TAG": (in_a_line("{}\\{}".format), {}),
    "MISC": (conllu("SpaceAfter=No|NE={}".format), {"tag_column": "MISC"}),
    "MISC without O": (conllu(lambda tag: "_" if tag == "O" else f"NE={tag}"), {"tag_column": 9}),
    "a key in MISC": (conllu("Other=B-X|NE={}".format), {"tag_column": "ne"}),
    "entities in place of MISC": (conllu(str), {}),
    "CoNLL-U Plus with UPOS": (
        "# global.columns = ID FORM UPOS NE\n" + written(lambda at, word, tag: f"{at}\t{word}\tX\t{tag}"),
        {},
    ),
    "HIPE with an empty last cell": (
        "TOKEN\tNE-COARSE-LIT\tMISC\n" + written(lambda at, word, tag: f"{word}\t{tag}" + "\t" * (at % 2)),
        {},
    ),
    "plural names": (table(["Sentences", "tags"], *([" ".join(words), tags] for words, tags in WANTED)), {}),
    "a word a record": (lines(*({"sentence_id": at, "word": word, "tag": tag} for at, word, tag in ROWS)), {}),
}


@pytest.mark.parametrize("name", READ)
def test_the_same_sentences(saved, name):
    content, options = READ[name]
    assert pairs(tabs.read(saved(content), **options)) == WANTED


def test_a_type_may_hold_spaces(saved):
    found = tabs.read(saved(columns(TAGS).replace("PER", "Given name").replace("LOC", "Place of birth")))
    assert found[0].tags == ["B-Given name", "I-Given name", "O", "O", "B-Place of birth"]
    exported = "Mira -X- _ B-Name\nat -X- _ O\n4 -X- _ B-ZIP code 1\nnow -X- _ O\n"
    assert tabs.read(saved(exported))[0].tags == ["B-Name", "O", "B-ZIP code 1", "O"]


def test_words_stay_as_they_are_unless_all_have_a_language_or_are_comments(saved):
    content = "#monday\tHT\nre:work\tNN\n\nto:do\tNN\n"
    assert pairs(tabs.read(saved(content))) == [(["#monday", "re:work"], ["HT", "NN"]), (["to:do"], ["NN"])]


def test_conllu_with_an_empty_last_cell(saved):
    assert pairs(tabs.read(saved(conllu(lambda tag: "")))) == [(words, ["X"] * len(words)) for words in WORDS]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (with_link(" "), {}, "corpus:1: .*4 columns where other lines have 2.*--tag-column"),
        (columns(TAGS).replace("B-LOC", "B-LOC checked"), {}, "corpus:5: 3 columns"),
        (columns(TAGS, delimiter="\t").replace("Quito", "Quito\tcity"), {}, "corpus:5: 3 columns"),
        ("#id\t7\n" + columns(LAYERS["pos"], delimiter="\t"), {}, "corpus:1: a comment or a word"),
        (columns(TAGS).replace("left O", "left 0"), {}, "'left' has the tag '0'"),
        (columns(TAGS, LAYERS["pos"]).replace(" O ", " none "), {}, "'left' has the tag 'none'"),
        (columns(TAGS).replace("Quito B-LOC", "Quito B-Place Quito"), {}, "corpus:5: 3 columns"),
        ("Mira B-PER\nHolt L-PER\nsaw -\nLima U-LOC\n", {}, "'saw' has the tag '-'"),
        (conllu("A={0}|B={0}".format), {"tag_column": "MISC"}, "entities under A and B.*--tag-column"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_what_the_file_cannot_settle_is_refused(saved, content, options, message):
    with pytest.raises(InputError, match=message):
        tabs.read(saved(content), **options)


@pytest.mark.parametrize(
    "rows",
    [
        [["sentence_id", "words", "labels"], *ROWS],
        [["Sentence #", "Word", "Tag"], *([at if word in ("Mira", "We") else "", word, tag] for at, word, tag in ROWS)],
        [["word", "tag"], *(row[1:] for row in ROWS[:5]), ["", ""], *(row[1:] for row in ROWS[5:])],
        [["tokens", "ner_tags"], *WANTED],
        [["text", "labels"], *(map(" ".join, pair) for pair in WANTED)],
        [["text", "label"], ["Mira Holt left for Quito", [[0, 9, "PER"], [19, 24, "LOC"]]], ["Not yet read", ""],
         ["We saw Lima", [[7, 11, "LOC"]]]],
    ],
    ids=lambda rows: ",".join(rows[0]),
)  # fmt: skip
def test_a_data_frame_reads_as_its_csv_does(saved, rows):
    pandas = pytest.importorskip("pandas")
    content = table(*rows)
    assert pairs(tabs.read(saved(content))) == pairs(tabs.read(pandas.read_csv(io.StringIO(content)))) == WANTED


def test_a_word_that_pandas_took_for_missing_is_refused():
    pandas = pytest.importorskip("pandas")
    frame = pandas.read_csv(io.StringIO("sentence_id,word,tag\n1,in,O\n1,NA,B-LOC\n"))
    with pytest.raises(InputError, match="sentences:2: no word in column 1"):
        tabs.read(frame)


def test_parquet_with_a_word_a_row(tmp_path):
    import datasets

    rows = [{"sentence_id": at, "word": word, "tag": tag} for at, word, tag in ROWS]
    datasets.Dataset.from_list(rows).class_encode_column("tag").to_parquet(tmp_path / "words")
    assert pairs(tabs.read(tmp_path / "words")) == WANTED


def test_sentences_of_a_word_a_record_stay_whole_when_streamed(saved):
    pieces = stream_sentences(str(saved(READ["a word a record"][0])), ReadOptions(), Findings(), piece_bytes=150)
    assert [sentence.tokens for piece in pieces for sentence in piece] == WORDS
