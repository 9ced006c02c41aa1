"""Which labels are most likely wrong."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tabs.data import schemes
from tabs.data.corpus import Sentence
from tabs.models.margins import margins_of, recorded_margins
from tabs.models.tagger import Tagger

_UNKNOWN_TAG_MARGIN = -99.0


def audit(tagger: Tagger, folder: Path, sentences: Sequence[Sentence]) -> list[dict[str, Any]]:
    """Every sentence, worst first, by its weakest label's margin: as training saw it if it did, else as it is now."""
    found = recorded_margins(folder, sentences)
    trained, others = set(found), [index for index in range(len(sentences)) if index not in found]
    for batch in tagger.scored_batches(tagger.examples([sentences[index] for index in others])):
        margins, rivals = margins_of(batch.scores, batch.labels)
        unknown = batch.labels < 0
        margins, rivals = (
            margins.masked_fill(unknown, _UNKNOWN_TAG_MARGIN),
            rivals.where(~unknown, batch.scores.argmax(dim=2)),
        )
        for row, index in enumerate(batch.indices):
            found[others[index]] = margins[row, batch.words[row]], rivals[row, batch.words[row]]

    has_entities, listed = schemes.mark_spans(tagger.labels), []
    for index, sentence in enumerate(sentences):
        leads, alternatives = (values.tolist() for values in found[index])
        suggested = [
            tag if lead >= 0 else tagger.labels[other]
            for tag, lead, other in zip(sentence.tags, leads, alternatives, strict=True)
        ]
        if has_entities:
            suggested = schemes.spell(schemes.spans(suggested), len(suggested))
        listed.append(
            {
                "sentence": index,
                "line": sentence.line,
                "margin": round(min(leads), 3),
                "seen_in_training": index in trained,
                "tokens": sentence.tokens,
                "tags": sentence.tags,
                "suggested": suggested,
            }
        )
    return sorted(listed, key=lambda item: item["margin"])
