"""A folder for brat: NAME.txt and NAME.ann for each item. Its offsets count code points, and CRLF as two."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from tabs.data.formats.brat import id_from
from tabs.data.reading import ABOUT_THE_CORPUS
from tabs.data.schemes import Span
from tabs.data.writers.item import Item, Output, as_json, with_input
from tabs.data.writers.spanned import spanned
from tabs.errors import InputError

_FRAGMENT = re.compile("[^\t-\r\x1c-\x1e\x85\u2028\u2029]+")  # a line of NAME.ann can hold no tab or line end
_LONGEST_NAME = 50  # characters, of up to four bytes


def write(pieces: Iterable[list[Item]], output: Output) -> Iterator[str]:
    assert output.folder is not None
    output.folder.mkdir(parents=True, exist_ok=True)
    taken: set[str] = set()
    types: set[str] = set()
    for item in (item for items in pieces for item in items):
        types |= _write_document(item, output.folder / _free_name(item, taken), output)
    entities = "".join(f"{kind}\n" for kind in sorted(types))
    _create(output.folder / "annotation", ".conf", f"[entities]\n{entities}\n[relations]\n\n[events]\n\n[attributes]\n")
    yield f"wrote {len(taken)} documents into {output.folder}\n"


def _write_document(item: Item, stem: Path, output: Output) -> set[str]:
    """Returns the types that it used."""
    marked = spanned(item, output, lambda kind: re.sub(r"\s", "_", kind))
    if found := re.search("[\0\ud800-\udfff]", marked.text):
        raise InputError(
            f"{item.sentence.file}:{item.sentence.line}: no text file can hold {found[0]!r}; use --to jsonl"
        )
    _create(stem, ".txt", marked.text)
    _create(stem, ".ann", "".join(_line(at, span, marked.text) for at, span in enumerate(marked.spans, 1)))
    fields = {"id": item.id} | with_input(item.sentence, {"text": marked.text}) | marked.hint_field()
    del fields["text"]
    if as_json(fields) != as_json({"id": id_from(stem.name)}):
        _create(stem, ".json", as_json(fields) + "\n")
    return {span.type for span in marked.spans}


def _line(number: int, span: Span, text: str) -> str:
    fragments = list(_FRAGMENT.finditer(text, span.start, span.end))
    places = ";".join(f"{part.start()} {part.end()}" for part in fragments) or f"{span.start} {span.end}"
    return f"T{number}\t{span.type} {places}\t{' '.join(part[0] for part in fragments)}\n"


def _free_name(item: Item, taken: set[str]) -> str:
    """The id, as far as any file system takes it. `taken` gains the name."""
    name = re.sub(r"[^\w.-]+", "_", str(item.id)).lstrip("._-")[:_LONGEST_NAME] or str(item.number)
    while name.casefold() in taken or ABOUT_THE_CORPUS.fullmatch(name):
        name = f"{item.number}-{name}"
    taken.add(name.casefold())
    return name


def _create(stem: Path, suffix: str, text: str) -> None:
    with stem.with_name(stem.name + suffix).open("x", encoding="utf-8", newline="") as file:
        file.write(text)
