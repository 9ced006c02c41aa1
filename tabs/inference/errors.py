"""A model's worst errors: those that it is surest of."""

from collections.abc import Sequence
from typing import Any

from tabs.data.corpus import Sentence
from tabs.data.text.alignment import covering, retagged
from tabs.inference.predictor import predictions
from tabs.models.tagger import Tagger

_SENTENCES = 20
_CONTEXT = 40  # words on either side, of an item that is a whole document


def worst_errors(tagger: Tagger, sentences: Sequence[Sentence], cut: bool = True) -> list[dict[str, Any]]:
    found = []
    for sentence, (tagged, result) in zip(sentences, predictions(tagger, sentences, cut), strict=True):
        tags = retagged(tagged, sentence.tokens, tagger.has_entities)
        confidences = [result["confidences"][at] for at in covering(tagged.tokens, sentence.tokens)]
        if wrong := [at for at, tag in enumerate(tags) if tag != sentence.tags[at]]:
            worst = max(wrong, key=confidences.__getitem__)
            near = slice(max(0, worst - _CONTEXT), worst + _CONTEXT + 1)
            shown = {"tokens": sentence.tokens[near], "gold": sentence.tags[near], "tags": tags[near]}
            found.append({"line": sentence.line, "confidence": confidences[worst], **shown})
    return sorted(found, key=lambda error: -error["confidence"])[:_SENTENCES]
