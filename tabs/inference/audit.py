"""Which labels are most likely wrong."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabs.data import schemes
from tabs.data.corpus import Sentence
from tabs.data.text.cutting import Cut
from tabs.data.text.word_parts import in_parts
from tabs.data.text.words import retagged
from tabs.models.margins import margins_of, recorded_margins
from tabs.models.records import Record
from tabs.models.tagger import Tagger

_UNKNOWN_TAG_MARGIN = -99.0  # puts a tag that the model does not know at the top of the list
_CORPUS_WEIGHT = 0.5  # of the file's log counts, beside the model's scores


class _CorpusCounts:
    """How strongly the rest of the file ties each word to each tag, beside that tag's overall frequency.

    Without it, right labels of rare tags and rare words, which a student finds hard, would fill the top of the list.
    """

    def __init__(self, labels: Sequence[str], sentences: Sequence[Sentence]) -> None:
        self._ids = {label: index for index, label in enumerate(labels)}
        self._by_word: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for sentence in sentences:
            for word, tag in zip(sentence.tokens, sentence.tags, strict=True):
                self._by_word[word][tag] += 1
        totals = Counter(tag for sentence in sentences for tag in sentence.tags)
        self._log_totals = torch.tensor([float(totals[label]) for label in labels]).log1p()

    def scores(self, sentence: Sentence) -> Tensor:
        """`[words, tags]`, to be added to a student's scores."""
        others = np.zeros((len(sentence.tokens), len(self._ids)), np.float32)
        for at, (word, own) in enumerate(zip(sentence.tokens, sentence.tags, strict=True)):
            for tag, count in self._by_word[word].items():
                if tag in self._ids:
                    others[at, self._ids[tag]] = count - (tag == own)
        return _CORPUS_WEIGHT * (torch.from_numpy(others).log1p() - self._log_totals)


def audit(tagger: Tagger, record: Record | None, sentences: Sequence[Sentence]) -> list[dict[str, Any]]:
    """Sorts the sentences by their lowest margin. A label's margin is the mean of today's and that from training."""
    items = [in_parts(sentence, tagger.splitting) for sentence in sentences]
    uncut = recorded_margins(record, items)  # those that training saw whole
    cuts = [[item] if at in uncut else Cut([item]).pieces for at, item in enumerate(items)]
    judged, has_entities, listed = iter(_judged(tagger, record, list(chain(*cuts)))), tagger.has_entities, []
    for index, (sentence, item, pieces) in enumerate(zip(sentences, items, cuts, strict=True)):
        margins, rivals, seen = zip(*islice(judged, len(pieces)), strict=True)
        words = zip(item.tags, chain(*margins), chain(*rivals), strict=True)
        suggested = [tag if lead >= 0 else tagger.labels[other] for tag, lead, other in words]
        suggested = retagged(replace(item, tags=suggested), sentence.tokens, has_entities)
        listed.append(
            {
                "sentence": index,
                "line": sentence.line,
                "margin": round(min(chain(*margins)), 3),
                "seen_in_training": any(seen),
                "tokens": sentence.tokens,
                "tags": sentence.tags,
                "suggested": schemes.spell(schemes.spans(suggested), len(suggested)) if has_entities else suggested,
            }
        )
    return sorted(listed, key=lambda item: item["margin"])


def _judged(
    tagger: Tagger, record: Record | None, sentences: Sequence[Sentence]
) -> list[tuple[list[float], list[int], bool]]:
    """For each sentence: its labels' margins, the best other tag of each word, and whether training saw it."""
    trained, outputs, found = recorded_margins(record, sentences), _CorpusCounts(tagger.labels, sentences), {}
    for batch, _, all_scores in tagger.scored_batches(tagger.examples(sentences)):
        all_scores, all_labels = all_scores.cpu(), batch.labels.cpu()
        for row, index in enumerate(batch.ids.tolist()):
            added = outputs.scores(sentences[index])
            scores, labels = all_scores[row, : len(added)] + added, all_labels[row, : len(added)]
            margins, rivals = margins_of(scores, labels)
            if index in trained:
                earlier, earlier_rivals = trained[index][0], trained[index][1].long()
                words = torch.arange(len(added))
                earlier = earlier + added[words, labels] - added[words, earlier_rivals]
                margins, rivals = (margins + earlier) / 2, rivals.where(margins < 0, earlier_rivals)
            known = labels >= 0
            found[index] = margins.where(known, _UNKNOWN_TAG_MARGIN), rivals.where(known, scores.argmax(dim=1))
    return [(found[at][0].tolist(), found[at][1].tolist(), at in trained) for at in range(len(sentences))]
