"""How reading grows with a file, in each format, and how soon input past a limit is refused under 2 GiB.

python -m bench.reading scale|limits --train F --dev F
"""

import csv
import gzip
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import openpyxl
import pyarrow.parquet

import tabs
from bench.command import print_comparison
from tabs.data import schemes
from tabs.data.corpus import Sentence
from tabs.data.splits.division import Splits
from tabs.data.text.words import located
from tabs.data.writers import WRITERS, Item, Output

Sentences = list[Sentence]
_SENTENCES, _CAP = 2000, 2 * 2**30


def _lines(path: Path, lines: Iterable[str]) -> None:
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _ours(to: str, path: Path, sentences: Sentences) -> None:
    items = [Item(at, one, one.tags, {"tokens": one.tokens, "tags": one.tags}) for at, one in enumerate(sentences)]
    text = "".join(WRITERS[to]([items], Output(True, folder=path)))
    if to != "brat":
        path.write_text(text, encoding="utf-8")


def _by_word(line: str, opening: str, path: Path, sentences: Sentences) -> None:
    blocks = (
        "".join(line.format(at=at, n=n, word=word, tag=tag) + "\n" for n, (word, tag) in enumerate(_pairs(one), 1))
        for at, one in enumerate(sentences, 1)
    )
    _lines(path, [opening, *blocks] if opening else blocks)


def _pairs(sentence: Sentence) -> list[tuple[str, str]]:
    return list(zip(sentence.tokens, sentence.tags, strict=True))


def _rows(sentences: Sentences) -> list[list[object]]:
    return [["sentence_id", "word", "tag"], *([at, *pair] for at, one in enumerate(sentences) for pair in _pairs(one))]


def _csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def _xlsx(path: Path, sentences: Sentences, far_out: Callable[[object], object] = id) -> None:
    book = openpyxl.Workbook()
    for row in _rows(sentences):
        book.active.append(row)
    far_out(book.active)
    book.save(path)


def _parquet(path: Path, sentences: Sentences) -> None:
    columns = {"tokens": [one.tokens for one in sentences], "tags": [one.tags for one in sentences]}
    pyarrow.parquet.write_table(pyarrow.table(columns), path)


def _parallel(path: Path, sentences: Sentences) -> None:
    path.mkdir()
    _lines(path / "seq.in", (" ".join(one.tokens) for one in sentences))
    _lines(path / "seq.out", (" ".join(one.tags) for one in sentences))


def _pubtator(path: Path, sentences: Sentences) -> None:
    def lines(at: int, one: Sentence) -> Iterable[str]:
        text, words = located(one)
        spans = ((kind, words[a][0], words[b - 1][1]) for kind, a, b in schemes.spans(one.tags))
        return [f"{at}|t|{text}", f"{at}|a|", *(f"{at}\t{a}\t{b}\t{text[a:b]}\t{kind}" for kind, a, b in spans), ""]

    _lines(path, (line for at, one in enumerate(sentences, 1) for line in lines(at, one)))


def _one_document(path: Path, sentences: Sentences) -> None:
    few = sentences[: len(sentences) // 4]  # to stay within the limit on words
    _ours("doccano", path, [Sentence([w for one in few for w in one.tokens], [t for one in few for t in one.tags])])


FORMS: dict[str, Callable[[Path, Sentences], None]] = {
    **{to: partial(_ours, to) for to in WRITERS},
    "doccano, one document": _one_document,
    "conll, with comments": lambda path, sentences: _lines(
        path, (f"# id = {at}\n" + "".join(f"{w} X {t}\n" for w, t in _pairs(one)) for at, one in enumerate(sentences))
    ),
    "conllu": partial(_by_word, "{n}\t{word}\t_\t{tag}\t_\t_\t0\t_\t_\t_", ""),
    "hipe": partial(_by_word, "{word}\t{tag}\tO\t_", "TOKEN\tNE-COARSE-LIT\tNE-COARSE-METO\tMISC"),
    "ontonotes": partial(_by_word, "a/b 0 {n} {word} NN * - - - - (X) -", "#begin document (a/b); part 000"),
    "webanno": partial(
        _by_word, "{at}-{n}\t0-1\t{word}\tPER\t", "#FORMAT=WebAnno TSV 3.3\n#T_SP=webanno.custom.NamedEntity|value\n\n"
    ),
    "slashed": lambda path, sentences: _lines(path, (" ".join(map("/".join, _pairs(one))) for one in sentences)),
    "brackets": lambda path, sentences: _lines(path, (f"(S {'(NN word) ' * len(one.tags)})" for one in sentences)),
    "csv": lambda path, sentences: _csv(path, _rows(sentences)),
    "rows": lambda path, sentences: _csv(path, [["tokens", "tags"], *([one.tokens, one.tags] for one in sentences)]),
    "xlsx": _xlsx,
    "parquet": _parquet,
    "parallel": _parallel,
    "pubtator": _pubtator,
}


def _seconds(path: Path) -> float:
    began = time.perf_counter()
    tabs.read(path)
    return time.perf_counter() - began


def compare_scale(splits: Splits) -> list[list[str]]:
    sentences, rows = splits.train.sentences[:_SENTENCES], [["Format", "Milliseconds", "Ten times the file takes"]]
    for name, write in FORMS.items():
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder) / f"{copies}.xlsx"[: None if name == "xlsx" else -5] for copies in (1, 10)]
            for path, copies in zip(paths, (1, 10), strict=True):
                write(path, sentences * copies)
            small, large = (
                min(_seconds(path) for _ in range(times)) for path, times in zip(paths, (3, 2), strict=True)
            )
        rows.append([name, f"{1000 * small:.0f}", f"{large / small:.1f}"])
    return rows


def _packed(part: str, times: int, opening: str = "") -> Callable[[Path], object]:
    return lambda path: path.write_bytes(gzip.compress(opening.encode()) + gzip.compress(part.encode() * 2**18) * times)


def _repeated_strings(path: Path) -> None:
    words = pyarrow.DictionaryArray.from_arrays([0] * 30_000, ["a" * 100_000])
    table = pyarrow.table({"tokens": pyarrow.ListArray.from_arrays(range(0, 30_001, 100), words)})
    pyarrow.parquet.write_table(table, path, store_schema=False)


PAST_A_LIMIT: dict[str, Callable[[Path], object]] = {
    "gzip that unpacks to 4 GiB": _packed("a O\nb O\n\n", 1800),
    "a line of 4 GiB": _packed("word", 4096),
    "a JSON string of 4 GiB": _packed("word", 4096, '{"text": "'),
    "a sentence of 25 million words": _packed("a O\n", 96),
    "a text of 4 million words": lambda path: path.write_text(json.dumps({"text": "a " * 4_000_000, "label": []})),
    "Parquet that unpacks to 3 GB": _repeated_strings,
    "xlsx with a filled cell far out": lambda path: _xlsx(
        path, [Sentence(["a"], ["O"])] * 5000, lambda sheet: sheet.cell(1_000_000, 16384, "note")
    ),
}


def compare_limits(_: Splits) -> list[list[str]]:
    rows, cap = [["Input", "Refused after, seconds"]], partial(resource.setrlimit, resource.RLIMIT_DATA, (_CAP, _CAP))
    for name, write in PAST_A_LIMIT.items():
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder) / "input")
            began = time.perf_counter()
            done = subprocess.run([sys.executable, "-m", "tabs", "inspect", path], capture_output=True, preexec_fn=cap)
            assert done.returncode == 2, (name, done.stderr[-500:])
            rows.append([name, f"{time.perf_counter() - began:.1f}"])
    return rows


if __name__ == "__main__":
    print_comparison(__doc__, {"scale": compare_scale, "limits": compare_limits})
