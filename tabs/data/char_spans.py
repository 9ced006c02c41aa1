"""Text with character spans, as Label Studio, doccano and Prodigy export it."""

from bisect import bisect_left, bisect_right
from itertools import pairwise
from typing import Any

from tabs.data import schemes
from tabs.data.corpus import Findings, Sentence
from tabs.data.schemes import Span
from tabs.data.words import Offsets, word_offsets
from tabs.errors import InputError

SPAN_FIELDS = ("spans", "entities", "label", "labels", "annotations")


def text_of(record: dict[str, Any]) -> str | None:
    data = record.get("data")
    texts = [record.get("text"), data]
    if isinstance(data, dict):
        texts += [data.get("text"), *(data.values() if len(data) == 1 else [])]
    return next((text for text in texts if isinstance(text, str)), None)


def from_record(record: dict[str, Any], file: str, line: int, needs_tags: bool, findings: Findings) -> Sentence | None:
    place, text = f"{file}:{line}", text_of(record)
    if text is None:
        raise InputError(f"{place}: no text")
    try:
        offsets = _given_words(record, text) or word_offsets(text)
        entities = _entities(record, text, place, findings) if needs_tags else []
    except (KeyError, TypeError, IndexError, AttributeError) as error:
        raise InputError(
            f"{place}: a span or token needs a start, an end and, for a span, a label ({error!r})"
        ) from error
    if entities is None or (needs_tags and not offsets):
        findings.count("record that is rejected, unlabelled or empty, skipped", place)
        return None

    for entity in entities:
        for edge in entity[1:]:
            at = bisect_left(offsets, (edge, 0)) - 1
            if at >= 0 and offsets[at][1] > edge:
                findings.count("span edge inside a word, which was split there", place)
                offsets[at : at + 1] = [(offsets[at][0], edge), (edge, offsets[at][1])]
    starts, ends, kept = [start for start, _ in offsets], [end for _, end in offsets], []
    taken = [False] * len(offsets)
    for kind, start, end in sorted(entities, key=lambda entity: entity.start - entity.end):
        first, last = bisect_right(ends, start), bisect_left(starts, end)
        if first >= last or any(taken[first:last]):
            findings.count("span that holds no word or overlaps a longer one, left out", place)
        else:
            kept.append(Span(kind, first, last))
            taken[first:last] = [True] * (last - first)
    tags = schemes.spell(kept, len(offsets)) if needs_tags else []
    return Sentence([text[start:end] for start, end in offsets], tags, line, file, text, offsets)


def _given_words(record: dict[str, Any], text: str) -> Offsets:
    """Prodigy's own tokens."""
    offsets = [(token["start"], token["end"]) for token in record.get("tokens") or []]
    edges = [0, *(edge for pair in offsets for edge in pair), len(text)]
    if any(after < before for before, after in pairwise(edges)):
        raise IndexError("the tokens' offsets are out of order")
    return [(start, end) for start, end in offsets if text[start:end].strip()]


def _entities(record: dict[str, Any], text: str, place: str, findings: Findings) -> list[Span] | None:
    """None for a record that nobody accepted."""
    if record.get("answer", "accept") != "accept":
        return None
    items: Any = next((record[field] for field in SPAN_FIELDS if record.get(field)), [])
    if isinstance(record.get("data"), dict) and "annotations" in record:  # Label Studio
        done = [annotation for annotation in items if not annotation.get("was_cancelled")]
        if not done:
            return None
        if len(done) > 1:
            findings.count("task annotated more than once, whose last annotation was used", place)
        items = [result["value"] for result in done[-1]["result"] if result.get("type", "labels") == "labels"]
    return [_entity(item, text, place) for item in items]


def _entity(item: Any, text: str, place: str) -> Span:
    if isinstance(item, list):
        item = {"start": item[0], "end": item[1], "label": item[2]}
    start, end = (item[name] if name in item else item[f"{name}_offset"] for name in ("start", "end"))
    label, quoted = item["label"] if "label" in item else item["labels"][0], item.get("text")
    if type(start) is not int or type(end) is not int or not isinstance(label, str) or not label.strip():
        raise TypeError(f"{start!r}, {end!r}, {label!r}")
    if isinstance(quoted, str) and text[start:end].split() != quoted.replace("\\n", "\n").split():
        # Browsers count an emoji as two characters.
        units = text.encode("utf-16-le", "surrogatepass")
        start, end = (len(units[: 2 * edge].decode("utf-16-le", "surrogatepass")) for edge in (start, end))
        if text[start:end] != quoted:
            raise InputError(f"{place}: the span {quoted!r} is not at the offsets given for it")
    if not 0 <= start <= end <= len(text):
        raise InputError(f"{place}: the span from {start} to {end} is outside its text of {len(text)} characters")
    return Span(label.strip(), start, end)
