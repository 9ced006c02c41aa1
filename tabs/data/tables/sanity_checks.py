"""Any table has some column that could pass for tags. These checks refuse one that is no tagged corpus."""

import csv
import re
from collections import Counter
from itertools import islice

from tabs.data import schemes
from tabs.data.clues import looks_like_tag, mostly, share
from tabs.data.corpus import EXAMPLE, Sentence
from tabs.data.source import Source
from tabs.errors import InputError

_GUESSED = ("conll", "csv", "xlsx", "slashed", "parallel")  # these have no mark of their own to be known by
_SAMPLE = 2000  # words
_SUSPECT = 0.25  # a real corpus has some odd words, but not this share of them
_MARKUP = re.compile(r"</?[A-Za-z][\w:-]*( [^<>]*)?>|\b[A-Za-z]+=[\"']|\]\([A-Za-z_]+\)")
_NO_TAG = re.compile(r".*\[\d+\]|\([^()]+\*|\*\)|[\[{].+[\]}]|\d+[-:.,/ ]\d+.*|.*://.*|.*[\0-\x1f].*|.{61,}")


def check(format_name: str, sentences: list[Sentence], source: Source) -> None:
    if not source.options.needs_tags:
        _check_untagged(format_name, sentences, source)
    if format_name not in _GUESSED or source.options.scheme:
        return
    pairs = list(islice((pair for one in sentences for pair in zip(one.tokens, one.tags, strict=False)), _SAMPLE))
    if pairs and (cause := _doubt(pairs, is_named=source.options.tag_column is not None)):
        raise unknown_layout(source, sentences[0].line, cause, "if it has a word and a tag a line, pass --scheme plain")


def _check_untagged(format_name: str, sentences: list[Sentence], source: Source) -> None:
    """Refuses a table of sentences that was taken for raw text, or for a word a row."""
    if format_name == "text":
        delimiter = {".csv": ",", ".tsv": "\t"}.get(source.name[-4:].lower())
        rows = [next(csv.reader([line[:_SAMPLE]], delimiter=delimiter)) for line in source.opening if delimiter]
        is_table = len(rows) > 1 and all(len(row) == len(rows[0]) > 1 and row[1][:1] != " " for row in rows)
    else:
        words = [word for sentence in sentences[:20] for word in sentence.tokens[:100]]
        is_table = format_name in ("conll", "csv", "xlsx") and mostly(map(_is_sentence, words))
    if is_table:
        raise source.error(1, "a table of sentences needs a header; call its column text, or name it by --word-column")


def _is_sentence(word: str) -> bool:
    return word.count(" ") > 2 or len(word) > 60


def unknown_layout(source: Source, line: int, cause: str, otherwise: str) -> InputError:
    advice = f"Rewrite it as JSON Lines, each line {EXAMPLE}; or {otherwise}"
    return source.error(line, f"not a layout that tabs knows: {cause}. {advice}")


def _doubt(pairs: list[tuple[str, str]], is_named: bool) -> str | None:
    tags, total = Counter(tag for _, tag in pairs), len(pairs)
    if mostly(schemes.is_entity_tag(tag) for _, tag in pairs):
        return None
    if share(_MARKUP.search(word) or _MARKUP.search(tag) for word, tag in pairs) > _SUSPECT:
        return "it holds markup"
    if share(_is_sentence(word) for word, _ in pairs) > _SUSPECT:
        return "the column taken for words holds whole sentences"
    if 4 * sum(word == "O" or (len(word) > 2 and schemes.is_span_tag(word)) for word, _ in pairs) > max(total, 4):
        return "the column taken for words holds tags"
    if 2 * sum(word.lower() == tag.lower() and tag.islower() and len(tag) > 1 for word, tag in pairs) > max(total, 4):
        return "the column taken for tags repeats the words (see --tag-column)"
    if is_named:
        return None
    if 50 * sum(count for tag, count in tags.items() if _NO_TAG.fullmatch(tag)) > total:
        return f"the column taken for tags holds {next(tag for tag in tags if _NO_TAG.fullmatch(tag))!r:.40}"
    odd = [tag for tag in tags if not looks_like_tag(tag)]
    if total >= 8 and 10 * len(odd) > (9 if total < 50 else 6) * total:
        return "hardly any value comes twice in the column taken for tags"
    return None
