"""Reads the training, dev and test sets of a run, keeps them apart, and holds out a dev set if none is given."""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tabs.data import schemes
from tabs.data.api import Data, as_corpus
from tabs.data.clues import ID_FIELD
from tabs.data.corpus import Corpus, Findings, ReadOptions, Sentence
from tabs.data.splits.overlap import History, Text, keys_of, without
from tabs.data.text.cutting import Cut
from tabs.errors import InputError

_NEW_MODEL = History()
_HELD_OUT_SHARE = 0.1
_FEW = 10  # of fewer documents or texts, a tenth cannot be held out
_MOST_SEEN = 0.1  # a text or a split counts as unseen if at most this share of its words was trained on
_ENOUGH_TO_SCORE = 50  # items; a smaller dev set from an earlier run is filled up from the new text


@dataclass(frozen=True)
class Splits:
    train: Corpus
    dev: Corpus
    test: Corpus | None = None
    history: History = _NEW_MODEL  # what the model will have seen once it is trained on `train`
    left_out: int = 0  # training sentences that dev or test holds too
    seen: dict[str, float] = field(default_factory=dict)  # for dev and test, the share of words that are trained on
    undivided: str | None = None  # the fingerprint of the corpus that dev was held out from
    splitting: str | None = None  # how words are split into parts, if a resumed run has settled that

    @property
    def corpora(self) -> list[Corpus]:
        return [self.train, self.dev] + ([self.test] if self.test else [])

    @property
    def has_entities(self) -> bool:
        return self.train.scheme != schemes.PLAIN

    def labels(self) -> list[str]:
        """The training tags, O first."""
        return sorted(self.train.tag_counts(), key=lambda tag: (tag != "O", tag))

    def fingerprints(self) -> dict[str, str | None]:
        corpora = {"train": self.train, "dev": self.dev, "test": self.test}
        return {f"{name}_data": corpus.fingerprint() if corpus else None for name, corpus in corpora.items()}

    def overlap(self) -> dict[str, Any]:
        """What metrics.json records about text that is both trained on and scored."""
        training_scores = [name for name, share in self.seen.items() if share > _MOST_SEEN]
        known = {"left_out": self.left_out, "seen_in_training": self.seen, "training_scores": training_scores}
        return known | {"overlap_unknown": not self.history.is_complete}


Divide = Callable[[Corpus, dict[str, Corpus], int, bool, History], Splits]


def read_splits(
    train: Data,
    dev: Data | None,
    test: Data | None,
    options: ReadOptions,
    seed: int,
    cut: bool = True,
    history: History = _NEW_MODEL,
    dividing: Divide | None = None,
) -> Splits:
    """`history` says which texts the run's starting model was trained on, and which it held out."""
    corpus = as_corpus(train, options, "train")
    given = {"dev": dev, "test": test}
    named = {name: as_corpus(data, options, name) for name, data in given.items() if data is not None}
    splits = (dividing or divide)(corpus, named, seed, cut, history)
    known = set(splits.labels())
    if len(known) < 2:
        raise InputError(f"{corpus.name}: every word has the tag {known.pop()!r}; is --tag-column right?")
    for other in splits.corpora[1:]:
        if (other.scheme != schemes.PLAIN) != splits.has_entities and set(other.tag_counts()) != {"O"}:
            cause = f"its tags are {other.scheme}, but those of {corpus.name} are {corpus.scheme}"
            raise InputError(f"{other.name}: {cause}")
        count_unseen_tags(other, known)
    return splits


def count_unseen_tags(corpus: Corpus, known: set[str]) -> None:
    for sentence in corpus.sentences:
        for tag in sentence.tags:
            if tag not in known:
                corpus.findings.count(f"tag {tag!r}, unseen in training", sentence.place)


def divide(corpus: Corpus, named: dict[str, Corpus], seed: int, cut: bool, history: History) -> Splits:
    train = [Text.of(item) for item in corpus]
    has_few_items = len({text.key for text in train}) < _FEW
    if cut and has_few_items and "dev" not in named:
        train = [Text.of(piece) for piece in Cut(corpus.sentences).pieces]
    scored = {name: [Text.of(item) for item in other] for name, other in named.items()}
    history = history.recognising(text for texts in (train, *scored.values()) for text in texts)
    left_out, undivided = 0, None

    for name, texts in scored.items():
        rest, gone = without(train, keys_of(texts), cut)
        tags_left = {tag for text in rest for tag in text.item.tags}
        if gone and len(tags_left) > 1:  # otherwise the two are the same data, and the score is a training score
            train, left_out = rest, left_out + gone
            corpus.findings.chose(f"{gone} of its sentences are also in {named[name].name}, and are not trained on")
    if len(scored) == 2 and (both := without(scored["test"], keys_of(scored["dev"]), cut)[1]):
        named["test"].findings.chose(f"{both} of its sentences are also in {named['dev'].name}")
    if "dev" not in named:
        if len(train) < 2:
            raise InputError(f"{corpus.name}: one sentence is too few to hold some out; pass --dev")
        dev, undivided = replace(corpus, name=f"{corpus.name} (held out)", findings=Findings()), corpus.fingerprint()
        train, held_out, copies = _held_out(train, seed, cut, history, dev)
        named, scored = {"dev": _with(dev, held_out)} | named, {"dev": held_out} | scored
        history, left_out = replace(history, held_out=history.held_out | keys_of(held_out)), left_out + copies
    return replace(with_overlap(corpus, train, named, scored, history), left_out=left_out, undivided=undivided)


def with_overlap(
    corpus: Corpus, train: list[Text], named: dict[str, Corpus], scored: dict[str, list[Text]], history: History
) -> Splits:
    """Counts how much of each scored split the model will have trained on."""
    trained = history.trained | keys_of(train)
    seen = {name: _share_in(texts, trained) for name, texts in scored.items()}
    for name, share in seen.items():
        if share > _MOST_SEEN:
            named[name].findings.chose(f"the model trains, or has trained, on {share:.0%} of it: a training score")
    history = replace(history, trained=trained, held_out=history.held_out - trained)
    return Splits(_with(corpus, train), named["dev"], named.get("test"), history, seen=seen)


def _held_out(
    texts: list[Text], seed: int, cut: bool, history: History, dev: Corpus
) -> tuple[list[Text], list[Text], int]:
    """Returns the training texts, the dev texts, and how many copies of those were left out. Notes go to `dev`."""
    held_out = _choose_dev(texts, seed, history)
    own = {id(text) for text in held_out}
    train, copies = without([text for text in texts if id(text) not in own], keys_of(held_out), cut)
    if not (held_out and train):
        cause = "the model has trained on nearly all of it" if history.trained else "too few of its texts differ"
        dev.name = dev.name.removesuffix(" (held out)")
        dev.findings.chose(f"no --dev, and nothing can be held out: {cause}")
        return texts, random.Random(seed).sample(texts, max(1, round(_HELD_OUT_SHARE * len(texts)))), 0
    unseen = ", of those that no earlier run trained on" if history.trained else ""
    dev.findings.chose(f"no --dev, so {len(held_out)} of the {len(texts)} training sentences are held out{unseen}")
    if copies:
        dev.findings.chose(f"{copies} further copies of its sentences are not trained on")
    return train, held_out, copies


def _share_in(texts: list[Text], keys: frozenset[int]) -> float:
    return sum(text.share_in(keys) * len(text.item.tokens) for text in texts) / sum(len(t.item.tokens) for t in texts)


def _with(corpus: Corpus, texts: list[Text]) -> Corpus:
    return replace(corpus, sentences=[text.item for text in texts])


def _choose_dev(texts: Sequence[Text], seed: int, history: History) -> list[Text]:
    """Chooses whole documents, each text once, and nothing that the model has seen. It may find none."""
    first_copies: dict[int, Text] = {}
    for text in texts:
        first_copies.setdefault(text.key, text)
    distinct = list(first_copies.values())
    if len(distinct) < min(_FEW, len(texts)):  # a few examples, repeated so that they are learnt
        return []
    unseen = [text for text in distinct if text.share_in(history.trained) <= _MOST_SEEN]
    # What an earlier run held out stays held out, so that scores compare and new data is mostly trained on.
    chosen = {text.key for text in unseen if text.share_in(history.held_out) > 0.5}
    new = [text for text in unseen if text.key not in chosen]
    tenth = max(1, round(_HELD_OUT_SHARE * len(distinct)))
    lacking = min(tenth, _ENOUGH_TO_SCORE) - len(chosen)
    count = max(round(_HELD_OUT_SHARE * len(new)), min(lacking, len(new) // 2))
    chosen |= _by_document(distinct, new, count, seed) or {text.key for text in random.Random(seed).sample(new, count)}
    return [text for text in distinct if text.key in chosen]


def _by_document(texts: Sequence[Text], new: Sequence[Text], count: int, seed: int) -> set[int]:
    """The keys of about `count` new texts that make up whole documents. Empty if the documents do not allow that."""
    documents, new_keys = defaultdict(list), {text.key for text in new}
    for text in texts:
        documents[_document_of(text.item)].append(text.key)
    if len(documents) < _FEW:
        return set()
    chosen: set[int] = set()
    for keys in random.Random(seed).sample(list(documents.values()), len(documents)):
        own = new_keys.intersection(keys)
        if 2 * len(own) > len(keys) and len(chosen) < count and len(chosen) + len(own) <= 2 * count:
            chosen |= own
    return chosen if 2 * len(chosen) >= count else set()


def _document_of(sentence: Sentence) -> tuple[object, ...]:
    """A key that is equal for sentences with the same file, document id, and number of -DOCSTART- marks before."""
    ids = (str(value) for name, value in (sentence.fields or {}).items() if ID_FIELD.fullmatch(str(name)))
    return sentence.file, sentence.document, *ids
