"""Writes sentences in each format that tabs reads."""

import csv
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import openpyxl
import pyarrow.parquet

from tabs.data import schemes
from tabs.data.corpus import Sentence
from tabs.data.text.words import located
from tabs.data.writers import WRITERS, Item, Output

Sentences = list[Sentence]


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


def _xlsx(path: Path, sentences: Sentences) -> None:
    book = openpyxl.Workbook()
    for row in _rows(sentences):
        book.active.append(row)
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
