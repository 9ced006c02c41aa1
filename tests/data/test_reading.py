import gzip
import re

import pytest

from tabs.data.corpus import ReadOptions
from tabs.data.reading import read_corpus
from tabs.data.splits.division import read_splits
from tabs.errors import InputError

CLEAN = "Zoë NNP B-PER\nLund NNP I-PER\nleft VBD O\n\nTo TO O\nMálaga NNP B-LOC\n"
WANTED = [(["Zoë", "Lund", "left"], ["B-PER", "I-PER", "O"]), (["To", "Málaga"], ["O", "B-LOC"])]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "corpus"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_corpus(str(path), ReadOptions(**options))

    return read


def pairs(corpus):
    return [(sentence.tokens, sentence.tags) for sentence in corpus.sentences]


def rearranged(order):
    return re.sub(r"(?m)^(\S+) (\S+) (\S+)$", order, CLEAN)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(CLEAN, id="clean"),
        pytest.param(CLEAN.replace(" ", "\t"), id="tabs"),
        pytest.param(CLEAN.replace(" ", "   "), id="aligned"),
        pytest.param(CLEAN.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(CLEAN.replace("\n", "\r"), id="CR"),
        pytest.param(CLEAN.strip(), id="no final newline"),
        pytest.param(CLEAN.replace("\n\n", "\n \t\n\n"), id="blank lines with whitespace"),
        pytest.param(CLEAN.replace(" ", "\t").replace("\n", "\t\n"), id="trailing tabs"),
        pytest.param("-DOCSTART- -X- O\n" + CLEAN, id="document marks"),
        pytest.param("# sent_id = 1\n# a b c d\n" + CLEAN.replace("\n\n", "\n\n# id = 2\n"), id="comments"),
        pytest.param(CLEAN.replace("B-", "I-"), id="IOB1"),
        pytest.param(rearranged(r"\3 \1"), id="tag first"),
        pytest.param("ner word pos\n" + rearranged(r"\3 \1 \2"), id="header"),
        pytest.param("1 Zoë B-PER\n2 Lund I-PER\n3 left O\n\n1 To O\n2 Málaga B-LOC\n", id="index column"),
        pytest.param(gzip.compress(CLEAN.encode()), id="gzip"),
        *(
            pytest.param(CLEAN.encode(name), id=name)
            for name in ("utf-8-sig", "latin-1", "utf-16", "utf-16-le", "utf-16-be")
        ),
    ],
)
def test_columns_as_people_have_them(read, content):
    options = {"tag_column": "ner"} if content[:3] == "ner" else {}
    assert pairs(read(content, **options)) == WANTED


def test_odd_words_stay_words(read):
    words = ["#", "#tag", "New\u00a0York", "\u00a0", "a\u0085b", "NA", '"']
    assert read("".join(f"{word} O\n" for word in words)).sentences[0].tokens == words
    words += ["New York", " "]
    assert read("".join(f"{word}\tO\n" for word in words)).sentences[0].tokens == words
    assert read("It’s O\n“so” O\n".encode("cp1252")).sentences[0].tokens == ["It’s", "“so”"]  # noqa: RUF001
    assert read("a O\nNew York B-LOC\nb O\n", spaced_words=True).sentences[0].tokens == ["a", "New York", "b"]


def test_the_choice_among_tag_columns_is_announced_and_can_be_changed(read):
    assert read(CLEAN).findings.lines() == ["columns 1, 2 hold tags; using 2 (--tag-column)"]
    corpus = read(CLEAN, tag_column="1")
    assert (corpus.scheme, corpus.sentences[0].tags) == ("plain", ["NNP", "NNP", "VBD"])


def test_a_repair_is_counted(read):
    corpus = read("a B-X\nb O\nc B-X\n\nd I-X\n")
    assert corpus.sentences[1].tags == ["B-X"]
    assert corpus.findings.problems == {"tag that breaks IOB2, repaired": 1}


def conllu(*rows):
    return "# text = x\n" + "".join("\t".join([*row.split("|"), *"_" * 5]) + "\n" for row in rows)


def test_conllu_leaves_out_ranges_and_empty_nodes(read):
    content = conllu("1-2|del|_|_|_", "1|de|de|ADP|SP", "2|el|el|DET|DA", "2.1|ve|ver|VERB|VM", "3|# 1|_|SYM|Z")
    assert pairs(read(content)) == [(["de", "el", "# 1"], ["ADP", "DET", "SYM"])]
    assert (
        read(content, tag_column="xpos").sentences[0].tags
        == read(content, tag_column="4").sentences[0].tags
        == ["SP", "DA", "Z"]
    )


def test_conllu_plus(read):
    assert pairs(read("# global.columns = ID FORM NER\n1\tOslo\tB-LOC\n2\tis\tO\n")) == [
        (["Oslo", "is"], ["B-LOC", "O"])
    ]


def test_brackets_leave_out_traces(read):
    trees = "( (S (NP (-NONE- *)) \n (VP (VB Go) (-LRB- -LRB-))))\n(S (NN Rain) (. .))"
    assert pairs(read(trees)) == [(["Go", "-LRB-"], ["VB", "-LRB-"]), (["Rain", "."], ["NN", "."])]


def test_a_folder_is_read_in_order_and_says_what_it_skipped(tmp_path):
    for name, content in {"b.txt": "two O\n", "a.txt": "one B-X\n", "README.md": "About this corpus"}.items():
        (tmp_path / name).write_text(content)
    corpus = read_corpus(str(tmp_path))
    assert pairs(corpus) == [(["one"], ["B-X"]), (["two"], ["O"])]
    assert "README.md" in corpus.findings.lines()[0]


def test_datasets_by_folder_file_and_name(tmp_path):
    import datasets

    names = ["O", "B-PER", "I-PER", "B-LOC"]
    features = {
        "tokens": datasets.Sequence(datasets.Value("string")),
        "ner_tags": datasets.Sequence(datasets.ClassLabel(names=names)),
    }
    rows = [{"tokens": words, "ner_tags": [names.index(tag) for tag in tags]} for words, tags in WANTED]
    dataset = datasets.Dataset.from_list(rows, datasets.Features(features))
    datasets.DatasetDict(train=dataset).save_to_disk(tmp_path / "saved")
    dataset.to_parquet(tmp_path / "repo" / "train.parquet")
    for name in (tmp_path / "saved" / "train", tmp_path / "repo" / "train.parquet", f"hf:{tmp_path / 'repo'}:train"):
        assert pairs(read_corpus(str(name))) == WANTED
    with pytest.raises(InputError, match="holds the splits train; name one"):
        read_corpus(str(tmp_path / "saved"))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a N O\nb O\nc N O\n", {}, "corpus:2: 2 columns where other lines have 3"),
        ("a O\nNew York B-LOC\nb O\n", {}, "corpus:2: .*--spaced-words"),
        ("a\tO\n#tag\nb\tO\n", {}, "corpus:2: 1 columns"),
        ("# header\na O\n", {}, "corpus:1: a comment or a word.*--comments"),
        ("a O\nb B-X\n\nc O\nd PER\n", {}, "corpus:4: .*'d' has the tag 'PER'.*--scheme plain"),
        ("just\nwords\n", {}, "corpus:1: no column looks like tags"),
        (CLEAN, {"tag_column": "7"}, "--tag-column 7 is none of its columns, which are 0 to 2"),
        (CLEAN, {"encoding": "klingon"}, "unknown encoding 'klingon'"),
        (CLEAN.encode() + b"caf\xe9 NN O\n", {}, "corpus:7: not valid utf-8.*--encoding"),
        ("\n\n", {}, "no sentences"),
        # Named, as gzip's bytes hold the time, and parallel workers must collect the same ids.
        pytest.param(gzip.compress(CLEAN.encode())[:-9], {}, "a damaged gzip file", id="gzip"),
        (conllu("1|a|a|X|X", "1|b|b|X|X"), {}, "corpus:3: word ID '1' where 2 was due"),
        (conllu("1|a|a|X|X", "2|b|b|X|X", "3|c|c|X"), {}, "corpus:4: 9 tab-separated columns"),
        (conllu("1|a|a|_|X"), {}, "column UPOS is empty"),
        ("(S (NN a))\n(S (NN b)\n", {}, "corpus:2: the tree that starts here is never closed"),
        ("(S (NN a))\n)", {}, r"corpus:2: '\)' stands outside any tree"),
        ("(S (NN a) (NN b c))", {}, r"corpus:1: expected \(TAG word\)"),
        ("(S " * 600, {}, "nested more than 500 deep"),
        pytest.param("a O\n" * 100_001, {}, "corpus:1: a sentence of more than 100,000 words", id="long sentence"),
    ],
)
def test_broken_files_are_named_with_their_line(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_without_dev_a_seeded_tenth_is_held_out(tmp_path):
    path = tmp_path / "train"
    path.write_text("".join(f"w{at} O\nx B-X\n\n" for at in range(50)))
    first, again, other = (read_splits(str(path), None, None, ReadOptions(), seed) for seed in (1, 1, 2))
    assert (len(first.train.sentences), len(first.dev.sentences)) == (45, 5)
    assert len({sentence.line for corpus in first.corpora for sentence in corpus.sentences}) == 50
    assert pairs(first.dev) == pairs(again.dev) != pairs(other.dev)


@pytest.mark.parametrize(
    ("name", "sentences", "tokens"),
    [
        ("conll2003/train.txt", 14041, 203621),
        ("conll2003/dev.txt", 3250, 51362),
        ("conll2003/test.txt", 3453, 46435),
        ("conll2002/esp.train", 8323, 264715),
        ("conll2002/esp.testa", 1915, 52923),
        ("conll2002/esp.testb", 1517, 51533),
        ("conll2002/ned.train", 15806, 202644),
        ("conll2002/ned.testa", 2895, 37687),
        ("conll2002/ned.testb", 5195, 68875),
        ("ud_ewt/en_ewt-ud-train.conllu", 12544, 204577),
        ("ud_ewt/en_ewt-ud-dev.conllu", 2001, 25147),
        ("ud_ewt/en_ewt-ud-test.conllu", 2077, 25094),
        ("ptb_sample", 3914, 94084),
        ("wnut17/wnut17train.conll", 3394, 62730),
        ("wnut17/emerging.dev.conll", 1009, 15733),
        ("wnut17/emerging.test.annotated", 1287, 23394),
    ],
)
def test_real_corpora_have_their_published_counts(corpora, name, sentences, tokens):
    corpus = read_corpus(str(corpora / name))
    assert (len(corpus.sentences), corpus.tag_counts().total()) == (sentences, tokens)


def test_the_iob1_test_set_reads_as_the_iob2_one(corpora):
    iob1, iob2 = (read_corpus(str(corpora / "conll2003" / name)) for name in ("eng.testb", "test.txt"))
    assert (iob1.scheme, iob2.scheme) == ("IOB1", "IOB2")
    assert pairs(iob1) == pairs(iob2)
