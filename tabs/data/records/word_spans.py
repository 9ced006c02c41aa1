"""Records with a list of words, and spans that count those words, as GLiNER, SpERT and SciERC have them."""

from collections.abc import Sequence
from itertools import pairwise

from tabs.data.clues import ID_FIELD
from tabs.data.records.record import Record
from tabs.data.schemes import Span
from tabs.data.source import Source
from tabs.data.text.char_spans import HINTS, Mark, cuts_a_word, tags_from
from tabs.data.text.words import aligned, word_offsets


def count_characters(records: list[Record], words: str, text: str) -> bool:
    """For records with both a text and words, whether the spans fit the text's characters better than the words."""
    fits = [mark.end <= len(record.words(words)) for record in records for mark in record.marks]
    in_text = 0
    for record in () if all(fits) else records:
        own = str(record.get(text))
        starts = {start for start, _ in aligned(list(map(str, record.words(words))), own) or word_offsets(own)}
        in_text += sum(mark.start in starts for mark in record.marks)
    return in_text > sum(fits) or 2 * sum(fits) < len(fits)


def as_tags(records: list[Record], words: str, source: Source) -> list[list[str]]:
    marks = [(mark, record.words(words)) for record in records for mark in record.marks]
    last = bool(marks) and _ends_are_last_words(marks, words, records[0], source)
    quotes = [_is_quoted(mark, tokens, last) for mark, tokens in marks if mark.quoted is not None]
    if 2 * sum(quotes) < len(quotes):  # a few may only spell their words differently
        raise source.error(records[0].line, "most spans quote other words than those at their offsets")
    tags = []
    for record in records:
        length = len(record.words(words))
        entities = [Span(mark.type, mark.start, mark.end + last) for mark in record.marks]
        for _, start, end in (entity for entity in entities if not 0 <= entity.start <= entity.end <= length):
            raise source.error(record.line, f"the span from {start} to {end - last} is outside its {length} words")
        entities.sort(key=lambda entity: entity.start - entity.end)
        tags.append(tags_from(entities, length, record.line, source))
    return tags


def count_from_sentences(records: list[Record], key: str, source: Source) -> None:
    """Makes spans that count from their document's start count from their sentence's. `key` has the words or text."""
    ids, is_nested = list(filter(ID_FIELD.fullmatch, records[0])), any(record.continues for record in records)
    later, lead, before = [], 0, 0  # `lead` says how much better the spans fit once they are moved
    for last, record in pairwise(records):
        earlier, own = (one[key] if isinstance(one.get(key), str | list) else "" for one in (last, record))
        before += len(earlier.rstrip()) + 1 if isinstance(earlier, str) else len(earlier)
        if not (record.continues if is_nested else all(last.get(name) == record.get(name) for name in ids)):
            before = 0
        elif moved := [mark._replace(start=mark.start - before, end=mark.end - before) for mark in record.marks]:
            if HINTS in record or not (is_nested or all(_fit(mark, own) for mark in moved)):
                return
            lead += sum(_fit(mark, own) for mark in moved) - sum(_fit(mark, own) for mark in record.marks)
            later.append((record, moved))
    # Texts are never moved, since nothing says what stood between them.
    are_words = bool(later) and isinstance(later[0][0].get(key), list)
    if are_words and (lead > 0 or (lead == 0 and is_nested and "doc_key" in records[0])):  # as in SciERC
        for record, moved in later:
            record.marks = moved
    elif lead > 0 or (lead == 0 and are_words and (is_nested or ids)):
        advice = 'Then give it a "doc_key". Or else give' if is_nested else "Give"
        advice += " each sentence a record without the document's id, and count from its start"
        raise source.error(later[0][0].line, f"do its spans count from the start of the document? {advice}")


def _fit(mark: Mark, tokens: Sequence[str]) -> int:
    is_inside = 0 <= mark.start < len(tokens) and mark.end <= len(tokens)
    is_inside &= not (isinstance(tokens, str) and cuts_a_word(tokens, Span(*mark[:3])))
    return is_inside + (_is_quoted(mark, tokens, True) or _is_quoted(mark, tokens, False))


def _ends_are_last_words(marks: list[tuple[Mark, list[str]]], words: str, first: Record, source: Source) -> bool:
    """Whether the spans' ends are inclusive. Unless quotes show it, one span is too few to decide for the file."""
    if source.options.offsets is not None:
        return source.options.offsets == "inclusive"
    quoted = [sum(_is_quoted(mark, tokens, last) for mark, tokens in marks) for last in (False, True)]
    if quoted[0] != quoted[1]:
        return quoted[1] > quoted[0]
    # Each reading makes some spans impossible: the one leaves them empty, the other runs past the last word.
    empty = sum(mark.start == mark.end for mark, _ in marks)
    at_the_end = sum(mark.end == len(tokens) for mark, tokens in marks)
    if words == "tokenized_text" or (empty > max(1, at_the_end) and 5 * empty >= len(marks)):
        return True
    # If ends were inclusive, some of 50 spans would start where they end; but not if each word is one character.
    are_many = len(marks) >= 50 and any(len(str(word)) > 1 for _, tokens in marks for word in tokens)
    if at_the_end > empty or (are_many and not empty):
        return False
    if words == "sentences" and "doc_key" in first:
        return True
    cause = "is the end of a span its last word, or the one after that?"
    raise source.error(first.line, f"{cause} Say which with --offsets inclusive or --offsets plain")


def _is_quoted(mark: Mark, tokens: Sequence[str], last: bool) -> bool:
    found = "".join(map(str, tokens[mark.start : mark.end + last])) if mark.quoted else None
    return found is not None and "".join(str(mark.quoted).lower().split()) == "".join(found.lower().split())
