"""A module per format, each with `write(pieces, output)`, which yields the text for each piece of the input."""

from collections.abc import Callable, Iterable, Iterator

from tabs.data.writers import brat, conll, doccano, jsonl, label_studio
from tabs.data.writers.item import Item, Output

WRITERS: dict[str, Callable[[Iterable[list[Item]], Output], Iterator[str]]] = {
    "jsonl": jsonl.write,
    "conll": conll.write,
    "label-studio": label_studio.write,
    "doccano": doccano.write,
    "brat": brat.write,
}
