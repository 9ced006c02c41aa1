"""Input past a limit is refused before it fills the memory, and a user's text never steers the terminal."""

import gzip
import io
import json
import sys
import tracemalloc
from itertools import count

import openpyxl
import pytest

import tabs
from tabs.data import source
from tabs.data.corpus import Findings, ReadOptions
from tabs.data.formats import arrow
from tabs.data.reading import stream_sentences
from tabs.errors import InputError
from tests import samples


@pytest.fixture
def peak():
    """The most megabytes that Python has held since the last call."""

    def megabytes():
        found = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        tracemalloc.start()
        return found

    yield megabytes
    tracemalloc.stop()


class Endless(io.RawIOBase):
    def __init__(self, opening, repeated):
        self.pending, self.repeated, self.calls = opening, repeated * 2**16, count()

    def readable(self):
        return True

    def readinto(self, buffer):
        assert next(self.calls) < 20_000, "it reads on and on"
        self.pending = self.pending or self.repeated
        size = min(len(buffer), len(self.pending))
        buffer[:size], self.pending = self.pending[:size], self.pending[size:]
        return size


def workbook(path, far_out):
    book = openpyxl.Workbook()
    for row in [["sentence", "word", "tag"], *([at // 2, "Bo", "B-PER"] for at in range(400))]:
        book.active.append(row)
    far_out(book.active)
    book.save(path)
    return path


@pytest.mark.slow
def test_a_styled_cell_far_out_changes_nothing(tmp_path, peak):
    path = workbook(tmp_path / "a.xlsx", lambda sheet: setattr(sheet["XFD20000"], "number_format", "0.0"))
    peak()
    assert [one.tokens for one in tabs.read(path)] == [["Bo", "Bo"]] * 200
    assert peak() < 50


def test_a_filled_cell_far_out_is_named(tmp_path):
    with pytest.raises(InputError, match=r"xlsx:9: a cell in column 16384"):
        tabs.read(workbook(tmp_path / "a.xlsx", lambda sheet: sheet.cell(9, 16384, "note")))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("word", "words", "rows", "message"),
    [("a" * 10_000, 100, 20, "once unpacked"), ("a", 10_000, 100, "once unpacked"), ("a", 100_001, 1, ":1: .* words")],
    ids=["long words", "many words", "a long sentence"],
)
def test_parquet_is_measured_unpacked(tmp_path, monkeypatch, word, words, rows, message):
    import pyarrow.parquet

    monkeypatch.setattr(arrow, "MAX_FILE_BYTES", 10**7)
    pyarrow.parquet.write_table(
        pyarrow.table({"tokens": [[word] * words] * rows, "tags": [["O"] * words] * rows}), tmp_path / "a"
    )
    assert (tmp_path / "a").stat().st_size < 10**5
    with pytest.raises(InputError, match=message):
        tabs.read(tmp_path / "a")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("opening", "repeated", "message"),
    [
        (b"", b"word ", "<stdin>:1: a line of more than"),
        (b"One line.\nAnd a second one.\n", b"word ", "<stdin>:3: a line of more than"),
        (b'{"text": "', b"word ", "<stdin>:1: a line of more than"),
        (b"", b"Bo B-PER\n", "<stdin>:1: a sentence of more than"),
    ],
)
def test_endless_input_is_refused(monkeypatch, opening, repeated, message):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Endless(opening, repeated))))
    with pytest.raises(InputError, match=message):
        list(stream_sentences("-", ReadOptions(), Findings()))


def test_a_packed_file_is_not_held_while_it_is_measured(tmp_path, monkeypatch, peak):
    monkeypatch.setattr(source, "MAX_FILE_BYTES", 2**26)
    (tmp_path / "a").write_bytes(gzip.compress(b"a O\n\n" * 2**18) * 60)
    peak()
    with pytest.raises(InputError, match="once unpacked"):
        tabs.read(tmp_path / "a")
    assert peak() < 30


@pytest.mark.slow
@pytest.mark.parametrize("content", ["a O\n" * 3_000_000, json.dumps({"text": "a " * 3_000_000, "label": []})], ids=len)
def test_too_many_words_are_refused_before_each_is_an_object(tmp_path, peak, content):
    (tmp_path / "a").write_text(content)
    peak()
    with pytest.raises(InputError, match="a:1: a sentence of more than"):
        tabs.read(tmp_path / "a")
    assert peak() < 100


@pytest.mark.parametrize(
    "flags",
    [
        *(f"--{name} {10**30}" for name in ("epochs", "batch-size", "n-best", "patience", "n-samples", "tag-column")),
        *(f"--{name} {10**9}" for name in ("hidden-size", "embedding-size", "layers", "char-features", "n-samples")),
        f"--head autoregressive --beam {10**9}",
        f"--epochs {10**400}",
        f"--tag-column {'9' * 5000}",
        f"--budget {'9' * 400}h",
        "--lr 1e300",
    ],
    ids=lambda flags: flags[:30],
)
def test_a_huge_number_in_a_flag_is_named(tabs_command, data, bilstm, tmp_path, flags):
    done = tabs_command("train", *data, *bilstm, "--out", tmp_path / "run", *flags.split())
    assert done.status == 2
    assert flags.split()[-2][2:] in done.err.replace("_", "-")


@pytest.mark.slow
def test_escape_codes_do_not_reach_the_terminal(tabs_command, bilstm, tmp_path, monkeypatch):
    code = "\x1b]0;x\x07\x9b2J"
    pairs = [
        ([f"{word}{code}" for word in words], [tag.replace("PER", code) for tag in tags])
        for words, tags in samples.sentences(30)
    ]
    path, sheet = samples.write_conll(tmp_path / f"a{code}", pairs), tmp_path / "b.csv"
    sheet.write_text(f"word,tag,x{code}\na,O,1\n")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    for command in (
        ["train", "--train", path, *bilstm, "--epochs", 1, "--out", tmp_path / "run"],
        *([name, path] for name in ("inspect", "convert")),
        ["inspect", path, "--json"],
        ["convert", path, "--to", "conll"],
        ["convert", sheet, "--tag-column", "none"],
        ["audit", tmp_path / "run", path, "--to", "html"],
        *(["evaluate", "--gold", path, "--model", tmp_path / "run", *flag] for flag in ([], ["--json"])),
    ):
        _, out, err = tabs_command(*command)
        assert "]0;x" in out + err
        assert not set("\x1b\x07\x9b") & set(out + err), command
