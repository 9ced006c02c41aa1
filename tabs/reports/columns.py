"""Which column has the gold tags, and which the predictions. Most scripts write both into one file."""

import os
import re
from collections import Counter
from dataclasses import replace
from enum import IntEnum

from tabs.data import clues, schemes
from tabs.data.api import Data, as_corpus
from tabs.data.clues import names_gold, names_predictions, names_tags, names_words, plain_name
from tabs.data.corpus import Corpus, Findings, ReadOptions
from tabs.data.reading import Held
from tabs.data.text.words import retagged
from tabs.errors import InputError
from tabs.reports.pairing import aligned, have_words


class Unclear(InputError):
    """More than one column could be meant."""


class Likeness(IntEnum):
    """How much a column's tags look like the gold tags."""

    NONE = 0  # such as parts of speech beside entities
    UNSURE = 1  # such as numbers, or lists that are all empty
    ALIKE = 2


class Columns:
    """The columns of tags in a file or a list. The source is read again for each column that is asked for."""

    def __init__(self, source: Data, name: str, options: ReadOptions, held: Held | None = None) -> None:
        self.source, self.options, self.held = source, options, Held() if held is None else held
        self.name = os.fspath(source) if isinstance(source, str | os.PathLike) else name
        self._read: dict[str | None, Corpus | InputError] = {}
        findings = self._try(None)
        self.layers, self.unread = findings.layers, findings.unread
        if not self.layers and options.tag_column is not None:  # CoNLL-U looks at its columns only if none is named
            self.layers = Columns(source, name, replace(options, tag_column=None), self.held).layers

    def read(self, column: str | None = None) -> Corpus:
        """None stands for the column that the options name, or that the reader chooses."""
        if column not in self._read:
            self._try(column)
        if isinstance(found := self._read[column], InputError):
            raise found
        return found

    def like(self, gold: Corpus, likeness: Likeness = Likeness.ALIKE) -> list[str]:
        wanted = gold.tag_counts()
        has_entities = gold.scheme != schemes.PLAIN
        return [name for name, tags in self.layers.items() if _likeness(name, tags, wanted, has_entities) == likeness]

    def repeats(self, column: str | None, gold: Corpus) -> bool:
        """Whether the column has the gold tags. One that cannot be read has not."""
        try:
            pairs = zip(gold, aligned(gold, self.read(column)), strict=True)
        except InputError:
            return False
        has_entities = gold.scheme != schemes.PLAIN
        return all(a.tags == (retagged(b, a.tokens, has_entities) if have_words(a, b) else b.tags) for a, b in pairs)

    def _try(self, column: str | None) -> Findings:
        options, findings = replace(self.options, tag_column=column or self.options.tag_column), Findings()
        try:
            self._read[column] = as_corpus(self.source, options, self.name, findings, self.held)
        except InputError as error:
            self._read[column] = error
        return findings


def gold_in(file: Columns) -> Corpus:
    """Reads the gold tags. Refuses the file if the column that the reader chose may hold a model's tags instead."""
    gold = file.read()
    alike = [name for name in file.like(gold) if not names_predictions(name)]
    if file.options.tag_column is not None or len(alike) < 2:
        return gold
    chosen = [name for name in alike if file.repeats(name, gold)] or alike
    for name in alike:
        is_rival = name not in chosen and _standing(name) >= max(map(_standing, chosen))
        # A later column that shares no entity with the chosen one holds nested entities, so it is no rival.
        comes_first = alike.index(name) < alike.index(chosen[0])
        if is_rival and _shares(file, name, gold, whole_entities=not comes_first):
            raise _unclear(file, [name, chosen[0]], "gold tags", "--tag-column")
    return gold


def both_in(file: Columns, asked: str | None, may_repeat: bool) -> tuple[Corpus, Corpus]:
    """Reads the gold tags and the predictions from one file. `asked` is --pred-column.

    With `may_repeat`, a file that has only one column of tags is scored against itself.
    """
    column = file.options.tag_column
    if column is not None and asked is None and names_predictions(column):
        raise Unclear(f"{file.name}: --tag-column names the gold tags; name the predictions with --pred-column")
    if column is None:
        example = file.read(None if asked is None else _known(file, asked))
        others = [name for name in file.like(example) if not names_predictions(name) and not _is(name, asked)]
        others = [name for name in others if names_gold(name)] or others
        is_conlleval = asked is None and len(others) == 2 and all(map(str.isdecimal, others))
        is_settled = asked is None and any(map(names_predictions, file.layers))
        if len(others) > 1 and not (is_conlleval or is_settled):
            raise _unclear(file, others, "gold tags", "--tag-column")
        column = others[0] if is_conlleval or len(others) == 1 else None
        if column is None and asked is not None:
            raise Unclear(f"{file.name}: no column but {asked} has such tags; name the gold ones with --tag-column")
    gold = gold_in(file) if column is None else file.read(column)
    if len(file.layers) > 1 and file.options.tag_column is None and column is not None:
        gold.findings.chose(f"the gold tags are in column {column} (--tag-column)")
    file = Columns(file.source, file.name, like_gold(file.options, gold), file.held)
    if asked is None and not may_repeat and len(file.like(gold) + file.like(gold, Likeness.UNSURE)) < 2:
        raise InputError(f"{file.name}: no second column has such tags; give a file of predictions, or a model, too")
    return gold, predictions_in(file, gold, None, asked)


def like_gold(options: ReadOptions, gold: Corpus) -> ReadOptions:
    """Options for reading predictions as the gold kind of tags, since they may not show their kind: all O, say."""
    return replace(options, scheme=gold.scheme) if gold.scheme == schemes.PLAIN else options


def predictions_in(file: Columns, gold: Corpus, gold_file: Columns | None, asked: str | None) -> Corpus:
    """Reads a prediction for each gold sentence. `gold_file` is None if the gold tags are from this file too."""
    column = _prediction_column(file, gold, gold_file) if asked is None else _known(file, asked)
    predicted = aligned(gold, file.read(column))
    if asked is None and (missed := _unread_predictions(file, gold, gold_file)) and file.repeats(column, gold):
        taken = column or next(iter(file.layers), "NAME")
        if not names_predictions(taken):
            cause = f"{taken} equals the gold tags, and {missed[0]} may hold the predictions, but not as tags or spans"
            raise Unclear(f"{file.name}: {cause}; rewrite it, or else pass --pred-column {taken}")
    if asked is None and column is not None and len(file.layers) > 1:
        predicted.findings.chose(f"the predictions are in column {column} (--pred-column)")
    return predicted


def _unread_predictions(file: Columns, gold: Corpus, gold_file: Columns | None) -> list[str]:
    """Fields that the gold file lacks, and that are named for predictions, hold a list or mention an entity type."""
    copied = {*gold_file.unread, *gold_file.layers} if gold_file else ()
    others = {name: own for name, own in file.unread.items() if isinstance(own, list | dict | str)}
    types = {tag[2:] for tag in gold.tag_counts() if tag[2:]} if gold.scheme != schemes.PLAIN else set()
    lists = [name for name, own in others.items() if isinstance(own, list) and not clues.is_list_of(own, float)]
    for name in file.like(gold, Likeness.NONE):  # but parts of speech and the like, one for each word, are harmless
        values = file.layers[name] or Counter()
        lists += [name] * (all(map(str.isdecimal, values)) or values.total() != gold.tag_counts().total())
    mentions = [name for name, own in others.items() if types.intersection(re.findall(r"\w+", str(own)))]
    found = [
        *filter(names_predictions, others),
        *mentions,
        *(name for name in lists if gold_file and not name.isdecimal()),
    ]
    return [name for name in found if not (name in copied or names_words(name))]


def _prediction_column(file: Columns, gold: Corpus, gold_file: Columns | None) -> str | None:
    alike, unsure = file.like(gold), file.like(gold, Likeness.UNSURE)
    named = list(filter(names_predictions, alike)) or list(filter(names_predictions, unsure))
    if len(file.layers) < 2 and not named:
        return None
    if len(alike) + len(unsure) < 2:
        return next(iter(alike + unsure), None)
    differing = [name for name in alike if not file.repeats(name, gold)]
    # A column that the gold file has too was copied from there, so it holds no predictions.
    unexplained = [name for name in unsure if gold_file is None or name not in gold_file.layers]
    if len(named) == 1:
        is_gold_again = gold_file is not None and named[0] in alike and named[0] not in differing
        if not (is_gold_again and (differing or not all(map(names_predictions, unexplained)))):
            return named[0]
    own_layers = [name for name in gold_file.like(gold) if not names_predictions(name)] if gold_file else []
    if not named and gold_file and len(own_layers) > 1:  # such as outer and inner entities, both of them predicted
        same = [name for name in differing if name in own_layers and gold_file.repeats(name, gold)]
        if len(same) == 1 and set(alike) == set(own_layers):
            return same[0]
    elif not named and len(differing) == 1:
        return differing[0]
    elif alike and not (named or differing or unexplained):
        # They may still differ in what reading repaired, which strict scores count.
        written = [one.written_tags for one in gold]
        return max(alike, key=lambda name: [one.written_tags for one in file.read(name)] != written)
    raise _unclear(file, alike + unsure, "predictions", "--pred-column")


def _likeness(name: str, tags: Counter[str] | None, gold: Counter[str], has_entities: bool) -> Likeness:
    if tags is None:  # spans
        return Likeness.ALIKE if has_entities or names_predictions(name) else Likeness.UNSURE
    usual = set(map(schemes.usual_spelling, tags))
    are_numbers = all(map(str.isdecimal, tags))
    if has_entities:
        are_chunks = [clues.rank("", own).kind == clues.Kind.CHUNKS for own in (tags, gold)]
        has_prefixes = any(len(tag) > 2 and schemes.is_span_tag(tag) for tag in usual)
        types = {"O", "o", *(tag[2:] or tag for tag in gold)}
        has_types = 4 * sum(tags[tag] for tag in types) > tags.total()
        is_alike = are_chunks[0] == are_chunks[1] if has_prefixes else has_types
        is_unsure = not tags or usual <= {"-", "0"} or (are_numbers and names_tags(name))
    else:
        is_alike = 2 * sum(tags[tag] for tag in gold) > tags.total()
        is_alike &= not are_numbers or names_tags(name) or names_gold(name) or names_predictions(name)
        has_prefixes = clues.rank("", tags).has_prefixes
        is_unsure = bool(set(tags) & set(gold)) or (not has_prefixes and all(map(clues.looks_like_tag, tags)))
    return Likeness.ALIKE if is_alike else Likeness.UNSURE if is_unsure or names_predictions(name) else Likeness.NONE


def _shares(file: Columns, column: str, gold: Corpus, whole_entities: bool) -> bool:
    """Whether the column shares an entity with the gold tags, or without `whole_entities` a type."""
    if gold.scheme == schemes.PLAIN:
        return True
    found = (
        {(at, span) if whole_entities else span.type for at, one in enumerate(own) for span in schemes.spans(one.tags)}
        for own in (gold, file.read(column))
    )
    return bool(set.intersection(*found))


def _standing(name: str) -> tuple[bool, bool]:
    return names_gold(name), names_tags(name)


def _is(name: str, asked: str | None) -> bool:
    return asked is not None and plain_name(name) == plain_name(asked)


def _known(file: Columns, asked: str) -> str:
    """Refuses an unknown name, for which the reader would fall back on the file's only spans: the gold ones."""
    is_number = asked.isdecimal() and None not in file.layers.values()
    if file.layers and not is_number and not any(_is(name, asked) for name in file.layers):
        raise Unclear(f"{file.name}: --pred-column {asked:.60} is none of {', '.join(file.layers):.300}")
    return asked


def _unclear(file: Columns, names: list[str], what: str, flag: str) -> Unclear:
    return Unclear(f"{file.name}: which of the columns {', '.join(names):.300} has the {what}? Name it with {flag}")
