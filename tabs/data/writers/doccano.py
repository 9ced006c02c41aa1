"""doccano's JSON Lines. Its offsets are a browser's, in which most emoji count as two."""

from collections.abc import Iterable, Iterator
from typing import Any

from tabs.data.records.char_spans import cuts_a_word, stops_a_letter_short
from tabs.data.records.span_layouts import span_fields
from tabs.data.text.offsets import Ruler, countings_that_differ
from tabs.data.writers.item import Item, Output, as_json, with_input
from tabs.data.writers.spanned import spanned

_COUNTING = "utf-16"


def write(pieces: Iterable[list[Item]], output: Output) -> Iterator[str]:
    return ("".join(as_json(_record(item, output)) + "\n" for item in items) for items in pieces)


def _record(item: Item, output: Output) -> dict[str, Any]:
    marked = spanned(item, output)
    look_off = (cuts_a_word(marked.text, span) or stops_a_letter_short(marked.text, span) for span in marked.spans)
    if len(countings_that_differ(marked.text)) > 1 or any(look_off):
        marked.hints["offsets"] = _COUNTING
    ruler = Ruler(marked.text, _COUNTING)
    label = [[*ruler.write(start, end), kind] for kind, start, end in marked.spans]
    figures = {name: value for name, value in item.results.items() if isinstance(value, float)}  # it shows metadata
    record = {"id": item.id} | with_input(item.sentence, figures | {"text": marked.text, "label": label})
    if set(span_fields([record])) - {"label"}:
        marked.hints["spans"] = "label"
    return record | marked.hint_field()
