"""The formats of `--to`. Each writer takes the items a piece at a time, and yields the text to print for each piece."""

import json
import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tabs.data import schemes
from tabs.data.corpus import Sentence
from tabs.data.formats.brat import id_from
from tabs.data.formats.conll import ESCAPED_MARK
from tabs.data.reading import ABOUT_THE_CORPUS
from tabs.data.records.span_layouts import span_fields
from tabs.data.schemes import Span
from tabs.data.text.char_spans import (
    HINTS,
    Ruler,
    countings_that_differ,
    cuts_a_word,
    split_at_edges,
    stops_a_letter_short,
)
from tabs.data.text.words import located, word_offsets
from tabs.errors import InputError

_UNWRITABLE = re.compile("[\0\t\r\n\ud800-\udfff]|^\ufeff")
_log = logging.getLogger(__name__)
_UNTYPED = "ENTITY"
_TEMPLATE_NAMES = "label", "text"  # in Label Studio's own template for named entities
_DOCCANO_COUNTING = "utf-16"  # as in a browser. Label Studio and brat count as Python does
_FRAGMENT = re.compile("[^\t-\r\x1c-\x1e\x85\u2028\u2029]+")  # a line of NAME.ann can hold no tab or line end
_NOT_IN_A_TYPE = re.compile(r"[^A-Za-z0-9_-]|^-(?=-*$)")  # a line of dashes is a separator
_LONGEST_NAME = 50  # characters of a file's name; each may take four of its 255 bytes


class Item(NamedTuple):
    number: int  # in the input, from 0
    sentence: Sentence
    tags: list[str]  # those that a tool is to show
    results: dict[str, Any]  # what its JSON line says, beside the input's own fields
    score: float | None = None  # from 0 to 1; a low one needs a look

    @property
    def id(self) -> Any:
        return (self.sentence.fields or {}).get("id", self.number)

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.sentence.place}: {cause}")


@dataclass(frozen=True)
class Output:
    has_entities: bool
    is_predicted: bool = False
    folder: Path | None = None
    from_name: str | None = None
    to_name: str | None = None


def with_input(sentence: Sentence, ours: dict[str, Any]) -> dict[str, Any]:
    """The item's id, metadata and text, then `ours`. A field that one of ours would hide gets the prefix input_."""
    own = (sentence.fields or {}) | ({} if sentence.text is None else {"text": sentence.text})
    kept = {}
    for name, value in own.items():
        if name in ours and ours[name] != value:
            while name in own or name in ours or name in kept:
                name = f"input_{name}"
        kept[name] = value
    return kept | ours


def as_json(value: Any, indent: int | None = None) -> str:
    """Also escapes the line separators and control characters that JSON allows, but that upset a terminal."""
    text = json.dumps(value, ensure_ascii=False, default=str, indent=indent)
    return re.sub("[\x7f-\x9f\u2028\u2029\ud800-\udfff]", lambda found: f"\\u{ord(found[0]):04x}", text)


def _write_jsonl(pieces: Iterable[list[Item]], output: Output) -> Iterator[str]:
    return ("".join(as_json(with_input(item.sentence, item.results)) + "\n" for item in items) for items in pieces)


def _write_conll(pieces: Iterable[list[Item]], output: Output) -> Iterator[str]:
    has_fields = False
    for items in pieces:
        has_fields |= any(item.sentence.fields for item in items)
        yield "".join(map(_conll_block, items))
    if has_fields:
        _log.warning("CoNLL columns have no place for ids and metadata; --to jsonl keeps them")


def _conll_block(item: Item) -> str:
    lines = []
    for word, tag in zip(item.sentence.tokens, item.tags, strict=True):
        if _UNWRITABLE.search(word + tag) or word != (word.strip(" ") or " "):
            raise item.error(f"the word {word!r:.60} cannot be written in CoNLL columns; use --to jsonl")
        escaped = f"\\{word}"
        lines.append(f"{escaped if ESCAPED_MARK.match(escaped) else word}\t{tag}\n")
    return "".join(lines) + "\n"


class _Spanned(NamedTuple):
    """An item as annotation tools hold it: a text, and spans of its characters."""

    text: str
    spans: list[Span]  # in Python's offsets
    hints: dict[str, Any]

    def hint_field(self) -> dict[str, Any]:
        return {HINTS: self.hints} if self.hints else {}


def _spanned(item: Item, output: Output, spelt: Callable[[str], str] = str.strip) -> _Spanned:
    """`spelt` turns a type into a name that the tool accepts. Plain tags become a span for each word."""
    text, words = located(item.sentence)
    in_words = schemes.spans(item.tags) if output.has_entities else [Span(t, i, i + 1) for i, t in enumerate(item.tags)]
    kinds = dict.fromkeys(span.type for span in in_words)
    names: dict[str, str] = {}
    for kind in kinds:
        name = spelt(kind) or _UNTYPED
        while name != kind and (name in kinds or name in names.values()):
            name += "_"
        names[kind] = name
    spans = [Span(names[kind], words[first][0], words[end - 1][1]) for kind, first, end in in_words]
    needed = {
        "words": words != split_at_edges(word_offsets(text), spans) and words,
        "types": {name: kind for kind, name in names.items() if name != kind},
        "plain": not output.has_entities,
    }
    return _Spanned(text, spans, {name: hint for name, hint in needed.items() if hint})


def _write_label_studio(pieces: Iterable[list[Item]], output: Output) -> Iterator[str]:
    before = "[\n"
    for items in filter(None, pieces):
        yield before + ",\n".join(as_json(_task(item, output)) for item in items)
        before = ",\n"
    yield "\n]\n" if before == ",\n" else "[]\n"


def _task(item: Item, output: Output) -> dict[str, Any]:
    marked, task = _spanned(item, output), item.sentence.task
    text = marked.text
    from_name, to_name = (task and task.names) or _TEMPLATE_NAMES
    names = {"from_name": output.from_name or from_name, "to_name": output.to_name or to_name, "type": "labels"}
    values = ({"start": at, "end": end, "text": text[at:end], "labels": [kind]} for kind, at, end in marked.spans)
    result = [{"id": f"r{at}", **names, "value": value} for at, value in enumerate(values)]
    # The id stays in the data too, since Label Studio numbers the tasks that it imports anew.
    data = with_input(item.sentence, {"text": marked.text})
    meta = (data.pop("meta") if isinstance(data.get("meta"), dict) else {}) | marked.hint_field()
    labelled: dict[str, Any] = {"annotations": [{"result": result}]}
    if output.is_predicted:
        labelled = {"predictions": [{"model_version": "tabs", "score": item.score, "result": result}]}
    return {"id": item.id, "data": task.data if task else data, **({"meta": meta} if meta else {}), **labelled}


def _write_doccano(pieces: Iterable[list[Item]], output: Output) -> Iterator[str]:
    return ("".join(as_json(_doccano_record(item, output)) + "\n" for item in items) for items in pieces)


def _doccano_record(item: Item, output: Output) -> dict[str, Any]:
    marked = _spanned(item, output)
    look_off = (cuts_a_word(marked.text, span) or stops_a_letter_short(marked.text, span) for span in marked.spans)
    if len(countings_that_differ(marked.text)) > 1 or any(look_off):
        marked.hints["offsets"] = _DOCCANO_COUNTING
    ruler = Ruler(marked.text, _DOCCANO_COUNTING)
    label = [[*ruler.write(start, end), kind] for kind, start, end in marked.spans]
    # doccano shows a record's other fields to the annotator.
    figures = {name: value for name, value in item.results.items() if isinstance(value, float)}
    record = {"id": item.id} | with_input(item.sentence, figures | {"text": marked.text, "label": label})
    if set(span_fields([record])) - {"label"}:
        marked.hints["spans"] = "label"
    return record | marked.hint_field()


def _write_brat(pieces: Iterable[list[Item]], output: Output) -> Iterator[str]:
    assert output.folder is not None
    output.folder.mkdir(parents=True, exist_ok=True)
    taken: set[str] = set()
    types: dict[str, str] = {}
    for item in (item for items in pieces for item in items):
        types |= _write_document(item, output.folder / _free_name(item, taken), output)
    entities = "".join(f"{kind}\n" for kind in sorted(types))
    _create(output.folder / "annotation", ".conf", f"[entities]\n{entities}\n[relations]\n\n[events]\n\n[attributes]\n")
    if labels := "".join(f"{name} | {kind}\n" for name, kind in sorted(types.items()) if name != kind):
        _create(output.folder / "visual", ".conf", f"[labels]\n{labels}\n[drawing]\n")
    yield f"wrote {len(taken)} documents into {output.folder}\n"


def _write_document(item: Item, stem: Path, output: Output) -> dict[str, str]:
    """Returns the types that it used, each with the label that brat is to show for it."""
    marked = _spanned(item, output, _legal_type)
    if found := re.search("[\0\ud800-\udfff]", marked.text):
        raise item.error(f"no text file can hold {found[0]!r}; use --to jsonl")
    _create(stem, ".txt", marked.text)
    _create(stem, ".ann", "".join(_ann_line(at, span, marked.text) for at, span in enumerate(marked.spans, 1)))
    fields = {"id": item.id} | with_input(item.sentence, {"text": marked.text}) | marked.hint_field()
    del fields["text"]
    if as_json(fields) != as_json({"id": id_from(stem.name)}):
        _create(stem, ".json", as_json(fields) + "\n")
    kinds = marked.hints.get("types", {})
    return {name: re.sub(r"[\s|]", " ", kinds.get(name, name)).strip() or name for name, _, _ in marked.spans}


def _legal_type(kind: str) -> str:
    """PRP$ becomes PRP_DOLLAR_SIGN. Signs are spelt out so that two types stay apart in every document."""

    def spelt(found: re.Match[str]) -> str:
        name = unicodedata.name(found[0], "") if found[0].isascii() else ""
        return "_" if found[0].isspace() else "_" + (name.replace(" ", "_") or f"U{ord(found[0]):04X}")

    legal = _NOT_IN_A_TYPE.sub(spelt, kind)
    return legal if kind.startswith("_") else legal.removeprefix("_")


def _ann_line(number: int, span: Span, text: str) -> str:
    fragments = list(_FRAGMENT.finditer(text, span.start, span.end))
    places = ";".join(f"{part.start()} {part.end()}" for part in fragments) or f"{span.start} {span.end}"
    return f"T{number}\t{span.type} {places}\t{' '.join(part[0] for part in fragments)}\n"


def _free_name(item: Item, taken: set[str]) -> str:
    """Turns the id into a name that any file system accepts, and adds it to `taken`."""
    name = re.sub(r"[^\w.-]+", "_", str(item.id)).lstrip("._-")[:_LONGEST_NAME] or str(item.number)
    while name.casefold() in taken or ABOUT_THE_CORPUS.fullmatch(name):
        name = f"{item.number}-{name}"
    taken.add(name.casefold())
    return name


def _create(stem: Path, suffix: str, text: str) -> None:
    with stem.with_name(stem.name + suffix).open("x", encoding="utf-8", newline="") as file:
        file.write(text)


WRITERS: dict[str, Callable[[Iterable[list[Item]], Output], Iterator[str]]] = {
    "jsonl": _write_jsonl,
    "conll": _write_conll,
    "label-studio": _write_label_studio,
    "doccano": _write_doccano,
    "brat": _write_brat,
}
