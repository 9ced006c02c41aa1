"""Chooses a dev set from the training data: whole documents, each text once, and nothing that the model has seen."""

import random
from collections import defaultdict
from collections.abc import Sequence

from tabs.data.splits.overlap import History, Text
from tabs.data.text.documents import document_of

HELD_OUT_SHARE = 0.1
FEW = 10  # fewer documents, or texts, have no tenth
MOST_SEEN = 0.1  # of the words of a text, or of a split, that still counts as unseen
_ENOUGH_TO_SCORE = 50  # items


def choose_dev(texts: Sequence[Text], seed: int, history: History) -> list[Text]:
    """In the corpus's order. Empty if nothing can be spared, or the model has seen everything."""
    first_copies: dict[int, Text] = {}
    for text in texts:
        first_copies.setdefault(text.key, text)
    distinct = list(first_copies.values())
    if len(distinct) < min(FEW, len(texts)):  # a few examples, repeated so that they are learnt
        return []
    unseen = [text for text in distinct if text.share_in(history.trained) <= MOST_SEEN]
    # What an earlier run held out stays held out, so that scores compare and new data is mostly trained on.
    chosen = {text.key for text in unseen if text.share_in(history.held_out) > 0.5}
    new = [text for text in unseen if text.key not in chosen]
    tenth = max(1, round(HELD_OUT_SHARE * len(distinct)))
    lacking = min(tenth, _ENOUGH_TO_SCORE) - len(chosen)
    count = max(round(HELD_OUT_SHARE * len(new)), min(lacking, len(new) // 2))
    chosen |= _by_document(distinct, new, count, seed) or {text.key for text in random.Random(seed).sample(new, count)}
    return [text for text in distinct if text.key in chosen]


def _by_document(texts: Sequence[Text], new: Sequence[Text], count: int, seed: int) -> set[int]:
    """The keys of about `count` new texts that make up whole documents. Empty if the documents do not allow that."""
    documents, new_keys = defaultdict(list), {text.key for text in new}
    for text in texts:
        documents[document_of(text.item)].append(text.key)
    if len(documents) < FEW:
        return set()
    chosen: set[int] = set()
    for keys in random.Random(seed).sample(list(documents.values()), len(documents)):
        own = new_keys.intersection(keys)
        if 2 * len(own) > len(keys) and len(chosen) < count and len(chosen) + len(own) <= 2 * count:
            chosen |= own
    return chosen if 2 * len(chosen) >= count else set()
