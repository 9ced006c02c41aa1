"""Tag schemes: which one a corpus uses, its entities, and their IOB2 form."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise, product
from typing import NamedTuple

from tabs.data.corpus import Findings, Sentence
from tabs.errors import InputError

PLAIN = "plain"
_SAMPLE = 1000  # sentences with entities; enough to tell the scheme by
BLANKS = frozenset("-_0")  # what some files have in place of O


class _Spelling(NamedTuple):
    """The prefixes of a one-word entity, and of a longer one's first, middle and last words."""

    single: str
    first: str
    middle: str
    last: str
    between_neighbours: str = ""  # IOB1 and IOE1 mark a boundary only where two entities of one type touch


SCHEMES = {
    "IO": _Spelling("I", "I", "I", "I"),
    "IOB1": _Spelling("I", "I", "I", "I", "B"),
    "IOB2": _Spelling("B", "B", "I", "I"),
    "IOE1": _Spelling("I", "I", "I", "I", "E"),
    "IOE2": _Spelling("E", "I", "I", "E"),
    "BIOES": _Spelling("S", "B", "I", "E"),
    "BILOU": _Spelling("U", "B", "I", "L"),
    "BMES": _Spelling("S", "B", "M", "E"),
}
_SPAN_TAG = re.compile(r"O|[BIESLUM](-.+)?")
_PREFIXED = re.compile(r"(?P<part>[BIESLUM]|O(?=.O$))(?:[-_–]|[.:](?=[A-Z]{3}))(?P<type>.+)", re.IGNORECASE)
_SUFFIXED = re.compile(r"(?P<type>.+)[-_](?P<part>[BIESLUMbi])")
_DOUBLED = re.compile(r"[BI]-[BI]-.+")
_NO_TAG = re.compile(r"\[\w+\]|</?\w+>|_*pad_*|X|-100|", re.IGNORECASE)


class Span(NamedTuple):
    type: str
    start: int
    end: int  # exclusive


def is_span_tag(tag: str) -> bool:
    return _SPAN_TAG.fullmatch(tag) is not None


@functools.lru_cache(maxsize=2**14)
def is_entity_tag(tag: str) -> bool:
    """Like `is_span_tag`, but it also takes spellings such as PER-B and b_PER."""
    return is_span_tag(usual_spelling(tag))


def mark_spans(tags: Iterable[str]) -> bool:
    """Whether these tags mark entities. Lone letters do only with a B among them: POS sets use letters too."""
    distinct = set(tags)
    return all(map(is_span_tag, distinct)) and (distinct == {"O"} or any(len(t) > 1 or t == "B" for t in distinct))


def spans(tags: Sequence[str]) -> list[Span]:
    """The entities in any scheme, read as conlleval reads them: a tag that cannot continue an entity starts one."""
    found, start, open_type = [], 0, None
    for position, tag in enumerate(tags):
        if tag == "O" and open_type is None:
            continue
        prefix, kind = tag[0], tag[2:]
        if open_type is not None and (prefix in "OBSU" or kind != open_type):
            found.append(Span(open_type, start, position))
            open_type = None
        if prefix != "O" and open_type is None:
            start, open_type = position, kind
        if prefix in "ESLU":
            found.append(Span(kind, start, position + 1))
            open_type = None
    if open_type is not None:
        found.append(Span(open_type, start, len(tags)))
    return found


def spell(entities: Sequence[Span], length: int, scheme: str = "IOB2") -> list[str]:
    spelling, tags = SCHEMES[scheme], ["O"] * length
    previous = None
    for entity in entities:
        kind, start, end = entity
        suffix = f"-{kind}" if kind else ""
        if end - start == 1:
            tags[start] = spelling.single + suffix
        else:
            tags[start:end] = [spelling.middle + suffix] * (end - start)
            tags[start], tags[end - 1] = spelling.first + suffix, spelling.last + suffix
        if spelling.between_neighbours and previous and (previous.type, previous.end) == (kind, start):
            tags[start if spelling.between_neighbours == "B" else start - 1] = spelling.between_neighbours + suffix
        previous = entity
    return tags


def continued(tag: str) -> str:
    """The IOB2 tag for a later part of the same word: I-PER after B-PER."""
    return "I" + tag[1:] if tag[0] == "B" else tag


def allowed_steps(tags: Sequence[str], scheme: str) -> list[list[bool]]:
    """Says whether tag j may follow tag i, as `[i][j]`. A last row and column stand for the sentence's start and end.

    A step is allowed if some run of entities is spelled with it, so a new scheme needs no rules of its own.
    """
    if scheme not in SCHEMES:
        raise InputError(f"scheme must be one of {', '.join(SCHEMES)}; got {scheme!r}")
    steps = _steps_of(scheme)
    known = {prefix for prefix, _, _ in steps}
    for tag in tags:
        if not is_span_tag(tag) or tag[0] not in known:
            raise InputError(f"the tag {tag!r} does not belong to the scheme {scheme}")
    return [[_step(before, after) in steps for after in [*tags, "^"]] for before in [*tags, "^"]]


@functools.cache
def _steps_of(scheme: str) -> set[tuple[str, str, bool]]:
    steps = {_step("O", "O")}
    for pieces in product(product("abO", (1, 2, 4)), repeat=3):
        ends = list(accumulate(length for _, length in pieces))
        placed = zip(pieces, ends, strict=True)
        entities = [Span(kind, end - length, end) for (kind, length), end in placed if kind != "O"]
        steps |= {_step(*pair) for pair in pairwise(["^", *spell(entities, ends[-1], scheme), "^"])}
    return steps


def _step(before: str, after: str) -> tuple[str, str, bool]:
    return before[0], after[0], before[0] in "O^" or after[0] in "O^" or before[2:] == after[2:]


@functools.lru_cache(maxsize=2**14)
def usual_spelling(tag: str) -> str:
    """B-PER for B_PER, B.PER, b-PER, PER-B and PER_B, and O for o and I-O. Any other tag stays."""
    if found := _PREFIXED.fullmatch(tag) or _SUFFIXED.fullmatch(tag):
        is_outside = found["type"] in ("O", "o") or found["part"] in "Oo"
        return "O" if is_outside else f"{found['part'].upper()}-{found['type']}"
    return "O" if tag == "o" else tag


def respellings(counts: Counter[str], scheme: str | None = None) -> dict[str, str]:
    """Maps tags to their usual spelling, but only if they then mark entities: o and N_M may be parts of speech."""
    changes = {tag: usual for tag in counts if (usual := usual_spelling(tag)) != tag}
    usuals = {changes.get(tag, tag) for tag in counts}
    if len(blanks := usuals & BLANKS) == 1 and _stands_for_o(min(blanks), usuals - blanks):
        changes |= dict.fromkeys(blanks, "O")
    # A tool's spans that were labelled B-PER and I-PER give B-B-PER and B-I-PER. A type such as B-cell stays.
    has_both = any(f"B-B-{tag[4:]}" in usuals for tag in usuals if "-I-" in tag[:4])
    if has_both and all(map(_DOUBLED.fullmatch, usuals - {"O"})):
        return changes | {tag: ("I" if tag[0] == "I" else tag[2]) + tag[3:] for tag in sorted(usuals - {"O"})}
    after = Counter(changes.get(tag, tag) for tag in counts.elements()) if changes else counts
    if _mostly_span_tags(after) and (len(after) == 1 or any(tag.startswith(("B-", "I-", "S-", "U-")) for tag in after)):
        return changes if "O" in after or all(map(is_span_tag, after)) else {}
    outside = {"o"} if "O" in usuals else BLANKS
    return dict.fromkeys(sorted(outside & set(counts)), "O") if scheme == "IO" else {}


def _stands_for_o(blank: str, others: set[str]) -> bool:
    """It does among entity tags that have no O. But in spaCy's BILOU, a dash says that nobody labelled the word."""
    is_missing = blank == "-" and any(tag.startswith(("L-", "U-")) for tag in others)
    return bool(others) and not is_missing and all(len(tag) > 2 and is_span_tag(tag) for tag in others)


def model_tags(labels: Sequence[str]) -> list[str]:
    """A model's labels in the usual spelling. Among entity tags, those for padding and sub-words stand for O."""
    changes = respellings(Counter(label for label in labels if not _NO_TAG.fullmatch(label)))
    tags = ["O" if _NO_TAG.fullmatch(label) else changes.get(label, label) for label in labels]
    return tags if mark_spans(tags) and set(tags) != {"O"} else list(labels)


def normalise(sentences: Sequence[Sentence], counts: Counter[str], scheme: str | None, findings: Findings) -> str:
    """Rewrites entity tags as IOB2, counts the repairs, and returns the scheme that the file had."""
    if scheme == PLAIN or (scheme is None and not _mostly_span_tags(counts)):
        if scheme is None and _is_mostly_outside(counts):
            findings.chose("the tags have no prefixes, so they are plain; if they mark entities, pass --scheme IO")
        return PLAIN
    if scheme == "IO" and not _mostly_span_tags(counts):
        for sentence in sentences:
            sentence.tags = ["O" if tag in ("O", "o") else f"I-{tag}" for tag in sentence.tags]
        counts = Counter(tag for sentence in sentences for tag in sentence.tags)
    _refuse_strays(sentences, {tag for tag in counts if not is_span_tag(tag)})
    entities = [spans(sentence.tags) for sentence in sentences]
    prefixes = {tag[0] for tag in counts} - {"O"}
    candidates = [name for name, spelling in SCHEMES.items() if prefixes <= set(spelling)] or list(SCHEMES)
    if scheme is None:
        sample = [(sentence.tags, found) for sentence, found in zip(sentences, entities, strict=True) if found][
            :_SAMPLE
        ]
        misfits = {name: sum(spell(found, len(tags), name) != tags for tags, found in sample) for name in candidates}
        # Among schemes that fit equally well, the simplest, then the commonest.
        scheme = min(candidates, key=lambda name: (misfits[name], name != "IO", name != "IOB2")) if prefixes else "IOB2"
    for sentence, found in zip(sentences, entities, strict=True):
        if not found:
            continue
        in_iob2 = spell(found, len(sentence.tags))
        proper = in_iob2 if scheme == "IOB2" else spell(found, len(sentence.tags), scheme)
        if proper != sentence.tags:
            wrong = sum(ours != theirs for ours, theirs in zip(proper, sentence.tags, strict=True))
            findings.count(f"tag that breaks {scheme}, repaired", sentence.place, wrong)
        if in_iob2 != sentence.tags:
            sentence.tags, sentence.written_tags = in_iob2, sentence.tags
    return scheme


def are_bare_types(counts: Counter[str]) -> bool:
    """Whether they are entity types without prefixes, such as PER. Parts of speech are never mostly O."""
    return _is_mostly_outside(counts) and not (_mostly_span_tags(counts) or all(map(is_span_tag, counts)))


def _is_mostly_outside(counts: Counter[str]) -> bool:
    return 2 * (counts["O"] + counts["o"]) > counts.total()


def _mostly_span_tags(counts: Counter[str]) -> bool:
    marked = {tag: count for tag, count in counts.items() if is_span_tag(tag)}
    if len(marked) == len(counts):
        return bool(counts) and mark_spans(marked)
    prefixed = sum(count for tag, count in marked.items() if len(tag) > 1)
    return prefixed > 0 and (2 * sum(marked.values()) >= counts.total() or 2 * len(marked) >= len(counts))


def _refuse_strays(sentences: Sequence[Sentence], strays: set[str]) -> None:
    for sentence in sentences if strays else ():
        for token, tag in zip(sentence.tokens, sentence.tags, strict=False):
            if tag in strays:
                cause = f"in the sentence that starts here, {token!r} has the tag {tag!r}, which is neither O nor like"
                advice = "fix it, or keep tags as they are by --scheme plain"
                raise InputError(f"{sentence.place}: {cause} B-TYPE; {advice}")
