"""The layouts of public corpora and annotation tools, odd spellings and offsets, and what must be refused."""

import bz2
import gzip
import json
import lzma
import re
from pathlib import Path

import pytest

import tabs
from tabs.data import schemes
from tabs.data.text.words import from_text
from tabs.errors import InputError

INPUTS = Path(__file__).with_name("inputs")
CASES = [json.loads(line) for line in (INPUTS / "expected.jsonl").read_text(encoding="utf-8").split("\n") if line]


def entities(sentences):
    found = ((one["tokens"], schemes.spans(one["tags"])) for one in sentences)
    return [["".join("".join(words[start:end]).split()), kind] for words, spans in found for kind, start, end in spans]


@pytest.fixture
def read(tmp_path):
    def read(content, name="corpus", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tabs.read(tmp_path / name, **options)

    return read


@pytest.mark.parametrize("case", [case for case in CASES if "model" not in case], ids=lambda case: case["file"])
def test_each_sample_is_read_as_its_entry_says(tabs_command, case):
    done = tabs_command("convert", INPUTS / case["file"], *case["flags"])
    if done.status and case.get("may_refuse"):
        assert done.status == 2
        assert re.search(rf"{case['file']}:\d+: .*\n    ['\"]", done.err), "the line is named and shown"
        return
    assert done.status == 0, done.err
    found = [json.loads(line) for line in done.out.split("\n") if line]
    if "sentences" in case:
        assert [{key: one[key] for key in ("tokens", "tags")} for one in found] == case["sentences"]
    else:
        assert entities(found) == [["".join(text.split()), kind] for text, kind in case["entities"]]


@pytest.mark.parametrize(
    "tags", ["PER-B PER-I O", "PER_B PER_I O", "B_PER I_PER O", "B-PER I-PER o", "B-PER I-PER I-O", "b-PER i-PER B-O"]
)
def test_odd_spellings_of_tags(read, tags):
    content = "".join(f"{word} {tag}\n" for word, tag in zip(["Ada", "Eide", "left"], tags.split(), strict=True))
    assert read(content * 2)[0].tags == ["B-PER", "I-PER", "O"] * 2
    assert read(content * 2, scheme="plain")[0].tags == tags.split() * 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Tar\xadbeck می\u200cروم", ["Tar\xadbeck", "می\u200cروم"]),
        ("1. J. Eide of Acme Corp. paid C$5", ["1.", "J.", "Eide", "of", "Acme", "Corp.", "paid", "C$", "5"]),
        ("U.S.-led -- at Acme Corp.", ["U.S.-led", "--", "at", "Acme", "Corp", "."]),
        (
            "<a.b+c@d-e.co.uk>, 请联系josé@b.es了",
            ["<", "a.b+c@d-e.co.uk", ">", ",", "请", "联", "系", "josé@b.es", "了"],
        ),
        (
            "(www.a.de/b?c=1). a.com? t.co/A ftp://a/b",
            ["(", "www.a.de/b?c=1", ")", ".", "a.com", "?", "t.co/A", "ftp://a/b"],
        ),
        ("left.Then @ada km/h", ["left", ".", "Then", "@", "ada", "km", "/", "h"]),
        ("a\u200bb \u200e c", ["a", "b", "c"]),
        ("👩\u200d🔬 won", ["👩\u200d🔬", "won"]),
        ("去北京 2024年", ["去", "北", "京", "2024", "年"]),
        ("ที่ไทย", ["ที่", "ไ", "ท", "ย"]),
    ],
)
def test_words_of_raw_text(text, words):
    assert from_text(text).tokens == words


@pytest.mark.parametrize(("start", "counting"), [(12, "plain"), (14, "utf-16"), (10, "crlf")])
def test_offsets_that_drift(read, start, counting):
    record = json.dumps({"text": "😀😀 a\r\nb\r\nin Lima today", "label": [[start, start + 4, "LOC"]]})
    for options in ({"offsets": counting}, {}):
        (found,) = read(record, **options)
        assert found.tokens[found.tags.index("B-LOC")] == "Lima"


@pytest.mark.parametrize(
    "content",
    [
        'The <ENAMEX TYPE="LOC">Lima</ENAMEX> mill\nA <ENAMEX TYPE="PER">Bo</ENAMEX> left\n',
        "It was a long day.\nNobody saw the ferry leave the harbour.\nThen it rained on us.\n",
        "[LOC Lima] is far from [LOC Oslo] .\n[PER Bo] left .\n",
        "T1\tPER 0 3\tAda\nT2\tLOC 7 11\tLima\n",
    ],
)
def test_an_unknown_layout_is_refused_with_its_line(read, content):
    with pytest.raises(InputError, match=r"corpus:\d: .*\n    '") as refusal:
        read(content)
    assert "Error" not in str(refusal.value)


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, bytes])
def test_the_content_says_how_a_file_is_packed(read, pack):
    assert read(pack(b"Ada B-PER\nleft O\n"), "corpus.gz")[0].tags == ["B-PER", "O"]
    if pack is not bytes:
        with pytest.raises(InputError, match="damaged"):
            read(pack(b"Ada B-PER\nleft O\n")[:-12])


@pytest.mark.slow
def test_docbin(read):
    spacy = pytest.importorskip("spacy")
    doc = spacy.tokens.Doc(spacy.vocab.Vocab(), ["Ada", "Eide", "\n", "left"], ents=["B-PER", "I-PER", "O", "O"])
    doc.user_data["id"] = 7
    (found,) = read(spacy.tokens.DocBin(docs=[doc], store_user_data=True).to_bytes())
    assert (found.tokens, found.tags) == (["Ada", "Eide", "left"], ["B-PER", "I-PER", "O"])
    assert (found.text, found.fields) == (doc.text, {"id": 7})


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("hipe.tsv", lambda line: "\t".join(f'"{cell}"' for cell in line.split("\t"))),
        ("hipe.tsv", lambda line: " \t".join(reversed(line.split("\t")))),
        ("nested_layers.tsv", lambda line: "\t".join(f'"{cell}"' for cell in line.split("\t"))),
        ("webanno.tsv", lambda line: line.replace("\t", " \t") + "\n \n" * line.startswith("1-2")),
        ("ls_export.csv", lambda line: line or "Total,,,,"),
    ],
)
def test_a_sample_that_was_saved_otherwise(read, name, change):
    lines = (INPUTS / name).read_text(encoding="utf-8").split("\n")
    found, clean = read("\n".join(map(change, lines))), tabs.read(INPUTS / name)
    assert [(one.tokens, one.tags) for one in found] == [(one.tokens, one.tags) for one in clean]
