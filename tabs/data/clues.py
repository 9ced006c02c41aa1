"""What a column or a field holds, judged by its name and by its values. Tables and records both ask here."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from itertools import repeat
from typing import Any, NamedTuple, TypeVar

from tabs.data.schemes import BLANKS, is_entity_tag, is_span_tag, spans, usual_spelling
from tabs.data.text.words import word_offsets

Key = TypeVar("Key")

# Shares of a sample. Neither is 1, since a file may have a header, comments and a few slips.
MOST, NEARLY_ALL = 0.7, 0.9
MANY_CELLS = 20  # in fewer, tags need not repeat, and a word may pass for a tag by chance
_LONGEST_WORD = 30  # characters

_TEXTS = "text data content sentence document full_text body utterance source_text textcontent"
_WORDS = re.compile(r"(word|token|form|text|sentence)s?|tokeni[sz]ed_(text|words)|orth|sents")
_TAGS = re.compile(
    r"((ner|pos|chunk|bio|iob|entity|gold|ne|word|token|slot)_?)?(tag|label)s?"
    r"|ner|[ux]?pos|chunks?|(named_)?entit(y|ies)|bio|iob|slots|gold|ne_coarse_lit"
)
_PREDICTIONS = re.compile(
    r"(^y?|[._])(pred(s|tags?|labels?)?|(predict|suggest|guess|pre_?annotat|model_output)[a-z]*)(?![a-z])|^y_?hat$"
)
_GOLD = re.compile(r"(^y?|[._])(gold(en)?|true|(ground)?truth|ref(erence)?|actual|expected)(tag|label)?s?(?![a-z])")
_TAG_LIKE = re.compile(r"[^\w\s]{1,3}|-?[A-Z][A-Z0-9$_+|.:/-]*")
_PARTS_OF_SPEECH = frozenset(  # Universal Dependencies' and the Penn Treebank's
    "ADJ ADP ADV AUX CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB CC CD DT EX FW IN JJ JJR JJS MD "  # noqa: SIM905
    "NN NNS NNP NNPS PDT POS PRP PRP$ RB RBR RBS RP TO UH VB VBD VBG VBN VBP VBZ WDT WP WRB".split()
)
ID_FIELD = re.compile(r"(document|doc|article)[ _-]?(id|idx|index|name|key|no|nr|num|number)?", re.IGNORECASE)
SENTENCE_ID = re.compile(r"sent(ence)?[ _-]?(id|idx|index|no|nr|num|number)?", re.IGNORECASE)
_CHUNKS = frozenset({"NP", "VP", "PP", "ADJP", "ADVP", "SBAR", "PRT", "CONJP", "INTJ", "LST", "UCP"})


def share(flags: Iterable[object]) -> float:
    """How many of them are true, from 0 to 1."""
    found = list(map(bool, flags))
    return sum(found) / max(1, len(found))


def mostly(flags: Iterable[object]) -> bool:
    return share(flags) > 0.5


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def last_name(path: str) -> str:
    return plain_name(path).rpartition(".")[2]


def names_words(name: str) -> bool:
    return _WORDS.fullmatch(last_name(name)) is not None


def names_tags(name: str) -> bool:
    return _TAGS.fullmatch(last_name(name)) is not None


def names_predictions(name: str) -> bool:
    without_camel_case = re.sub("(?<=[a-z])(?=[A-Z][a-z])", "_", name)
    return _PREDICTIONS.search(plain_name(without_camel_case)) is not None


def names_gold(name: str) -> bool:
    return _GOLD.search(plain_name(name)) is not None and not names_predictions(name)


def text_field(fields: Mapping[str, Any], asked: str | None = None) -> str | None:
    texts = [key for key, value in fields.items() if isinstance(value, str)]
    names = (plain_name(asked or "text"), *_TEXTS.split())
    named = (key for name in names for key in texts if plain_name(key) == name or last_name(key) in (name, f"{name}s"))
    return next(named, None) or next(filter(names_words, texts), None)


def only_predictions(name: str) -> str:
    return f"{name} holds a model's predictions, not people's labels; to use them, pass --tag-column {name}"


class Kind(IntEnum):
    """What a layer holds. A layer is a column of tags, or a record's list of them. The highest kind is learnt."""

    SIGNS = 0  # such as + and -
    PARTS_OF_SPEECH = 1  # only the layer's name shows this
    OTHER = 2
    CHUNKS = 3
    ENTITIES = 4


class Rank(NamedTuple):
    kind: Kind
    is_gold: bool
    is_named: bool
    has_prefixes: bool


_NAMES = {
    Kind.ENTITIES: re.compile(r"(ner|ne|(named_)?entit(y|ies))(_?(tag|label)s?)?"),
    Kind.CHUNKS: re.compile(r"chunk.*"),
    Kind.PARTS_OF_SPEECH: re.compile(r"[ux]?pos.*"),
}


def looks_like_tag(value: str) -> bool:
    return _TAG_LIKE.fullmatch(value) is not None


def fullest(layers: Mapping[Key, Sequence[str]]) -> Key:
    """Of layers that rank alike, takes the last, unless it only adds a few nested entities to an earlier one."""
    *others, best = layers
    for other in reversed(others):
        best = other if _is_minor(layers[best], layers[other]) else best
    return best


def rank(name: str, counts: Counter[str]) -> Rank:
    """Judges a layer by its tags. Where those show nothing, as when they are numbers, its name decides."""
    named = names_gold(name), names_tags(name)
    tags = Counter(usual_spelling(value) for value in counts.elements() if value and value not in BLANKS)
    prefixed = [tag for tag in tags if len(tag) > 2 and is_span_tag(tag)]
    # Most tags are enough, so that a typo among the entities is reported and does not make another layer win.
    marked = tags["O"] + sum(map(tags.__getitem__, prefixed))
    are_most = 2 * marked > tags.total() or 2 * len(prefixed) >= len(tags)
    if prefixed and are_most and ("O" in tags or any(tag[0] == "B" for tag in prefixed)):
        are_chunks = mostly(tag[2:] in _CHUNKS for tag in prefixed)
        return Rank(Kind.CHUNKS if are_chunks else Kind.ENTITIES, *named, True)
    if len(tags) > 1 and (4 * tags["O"] > tags.total() or set(tags) == {"B", "I", "O"}):
        return Rank(Kind.ENTITIES, *named, False)
    if not any(letter.isalnum() for value in counts for letter in value):
        return Rank(Kind.SIGNS, *named, False)
    kinds = (kind for kind, names in _NAMES.items() if names_tags(name) and names.fullmatch(last_name(name)))
    return Rank(next(kinds, Kind.OTHER), *named, False)


def _is_minor(tags: Sequence[str], others: Sequence[str]) -> bool:
    """Whether `tags` has fewer outer entities than `others`. With no type in common, it must have ten times fewer."""
    if rank("", Counter(others)).kind < Kind.CHUNKS:
        return False
    spelt = {tag: usual_spelling(tag) if is_entity_tag(tag) else f"I-{tag}" for tag in {*tags, *others} - {"", *BLANKS}}
    ours, theirs = ([spelt.get(tag, "O") for tag in own] for own in (tags, others))
    our_spans, their_spans = set(spans(ours)), set(spans(theirs))
    outer = sum("O" in theirs[span.start : span.end] or span in their_spans for span in our_spans)
    their_outer = sum("O" in ours[start:end] for _, start, end in their_spans)
    if {span.type[:3] for span in our_spans} & {span.type[:3] for span in their_spans}:
        return outer < their_outer
    return 10 * len(our_spans) < their_outer and mostly(tag == "O" for tag in theirs)


def shows_tags(cells: Sequence[str], has_breaks: bool = False) -> bool:
    """Whether a column of input to be tagged already holds tags. Lines of prose may end in "Plan B" or "IBM"."""
    entities = [tag for tag in map(usual_spelling, cells) if tag == "O" or (len(tag) > 2 and is_span_tag(tag))]
    if 10 * len(entities) > 6 * len(cells):
        return "O" in entities or all(tag[0] in "BI" and tag[2:].isupper() for tag in entities)
    words = [cell for cell in cells if any(map(str.isalpha, cell))]
    if 2 * len(words) < len(cells):
        return False
    if share(cell in _PARTS_OF_SPEECH for cell in words) > MOST:
        return True
    repeats = len(cells) >= MANY_CELLS and 3 * len(set(cells)) < len(cells)
    return repeats and has_breaks and share(map(looks_like_tag, cells)) > NEARLY_ALL


def holds_tags(cells: list[str]) -> bool:
    """Whether each cell is one entity tag. Then each row is a word, even one with spaces as in Vietnamese."""
    return bool(cells) and all(is_span_tag(cell) and len(cell.replace(",", " ").split()) == 1 for cell in cells)


def holds_words(cell: str) -> bool:
    return len(cell.split()) > 1 or len(cell) > _LONGEST_WORD or is_unspaced_prose(cell)


def is_unspaced_prose(text: str) -> bool:
    """Whether it is in a script without spaces, such as Chinese or Thai, and too long to be one word."""
    return max(text[:100], default="") >= "\u0e00" and len(word_offsets(text[:100])) > 6


def is_list_of(value: Any, kind: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(isinstance, value, repeat(kind)))
