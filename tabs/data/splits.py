"""The training, dev and test sentences of one run."""

import random
from dataclasses import dataclass, replace

from tabs.data import schemes
from tabs.data.api import Data, as_corpus
from tabs.data.corpus import Corpus, ReadOptions, Sentence
from tabs.data.cutting import Cut
from tabs.errors import InputError

HELD_OUT_SHARE = 0.1
_FEW_DOCUMENTS = 20  # too few to hold out whole ones


@dataclass(frozen=True)
class Splits:
    train: Corpus
    dev: Corpus
    test: Corpus | None = None

    @property
    def corpora(self) -> list[Corpus]:
        return [self.train, self.dev] + ([self.test] if self.test else [])

    @property
    def has_entities(self) -> bool:
        return self.train.scheme != schemes.PLAIN

    def labels(self) -> list[str]:
        """The training tags, O first."""
        return sorted(self.train.tag_counts(), key=lambda tag: (tag != "O", tag))


def read_splits(
    train: Data, dev: Data | None, test: Data | None, options: ReadOptions, seed: int, cut: bool = True
) -> Splits:
    corpus = as_corpus(train, options, "train")
    if cut and dev is None and len(corpus) < _FEW_DOCUMENTS:
        corpus = replace(corpus, sentences=Cut(corpus.sentences).pieces)
    kept, held_out = hold_out(corpus, seed) if dev is None else (corpus, as_corpus(dev, options, "dev"))
    splits = Splits(kept, held_out, None if test is None else as_corpus(test, options, "test"))
    known = set(splits.labels())
    if len(known) < 2:
        raise InputError(f"{corpus.name}: every word has the tag {known.pop()!r}; is --tag-column right?")
    for other in splits.corpora[1:]:
        if (other.scheme != schemes.PLAIN) != splits.has_entities and set(other.tag_counts()) != {"O"}:
            raise InputError(
                f"{other.name}: its tags are {other.scheme}, but those of {corpus.name} are {corpus.scheme}"
            )
        count_unseen_tags(other, known)
    return splits


def hold_out(corpus: Corpus, seed: int) -> tuple[Corpus, Corpus]:
    total = len(corpus.sentences)
    if total < 2:
        raise InputError(f"{corpus.name}: one sentence is too few to hold some out; pass --dev")
    chosen = set(random.Random(seed).sample(range(total), max(1, round(HELD_OUT_SHARE * total))))
    parts: tuple[list[Sentence], list[Sentence]] = ([], [])
    for index, sentence in enumerate(corpus.sentences):
        parts[index in chosen].append(sentence)
    dev = Corpus(f"{corpus.name} (held out)", parts[1], corpus.format, corpus.encoding, corpus.scheme)
    dev.findings.chose(f"no --dev, so {len(chosen)} of the {total} training sentences are held out")
    return replace(corpus, sentences=parts[0]), dev


def count_unseen_tags(corpus: Corpus, known: set[str]) -> None:
    for sentence in corpus.sentences:
        for tag in sentence.tags:
            if tag not in known:
                corpus.findings.count(f"tag {tag!r}, unseen in training", f"{sentence.file}:{sentence.line}")
