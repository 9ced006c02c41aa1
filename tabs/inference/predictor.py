"""`tabs.load`: tags and entities for text or words."""

import os
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

from tabs.data import schemes
from tabs.data.corpus import Sentence
from tabs.data.words import from_text
from tabs.errors import InputError
from tabs.models import hardware
from tabs.models.tagger import Tagger

Inputs = str | Iterable[str | Sequence[str] | Sentence]


def load(path: str | os.PathLike[str], device: str = "auto") -> "Predictor":
    """Opens a run's folder, a saved model's folder, or a token classifier on the hub."""
    target = hardware.choose_device(device)
    return Predictor(Tagger.load(os.fspath(path)).to(target))


class Predictor:
    def __init__(self, tagger: Tagger) -> None:
        self._tagger, self.labels = tagger, tagger.labels

    def predict(self, inputs: Inputs) -> Any:
        """For one text, one result; for a corpus, or a list of texts or of word lists, a list.

        A result has `tokens`, `tags`, `confidences` and `entities`. An entity has `type`, `text`, `start` and `end` in
        characters (for a word list, of the words joined by spaces), `token_start`, `token_end` and `confidence`.
        """
        if isinstance(inputs, str):
            return self.predict([inputs])[0]
        items = [item.tokens if isinstance(item, Sentence) else item for item in inputs]
        for item in items:
            if not isinstance(item, Sequence) or not all(isinstance(word, str) for word in item):
                raise InputError(f"each input must be a text or a list of words, got {item!r:.60}")
        return predict_sentences(
            self._tagger, [from_text(i) if isinstance(i, str) else Sentence(list(i), []) for i in items]
        )


def predict_sentences(tagger: Tagger, sentences: Sequence[Sentence]) -> list[dict[str, Any]]:
    results = [_result(sentence, [], [], False) for sentence in sentences]
    filled = [at for at, sentence in enumerate(sentences) if sentence.tokens]
    has_entities = schemes.mark_spans(tagger.labels)
    for batch, _, scores in tagger.scored_batches(tagger.examples([sentences[at] for at in filled])):
        tags = tagger.head.decode(scores, batch.words).clamp(min=0)
        confidences = tagger.head.marginals(scores, batch.words).gather(2, tags[..., None]).squeeze(2)
        for index, row, sure in zip(batch.ids.tolist(), tags.tolist(), confidences.tolist(), strict=True):
            sentence = sentences[filled[index]]
            names = [tagger.labels[tag] for tag in row[: len(sentence.tokens)]]
            results[filled[index]] = _result(
                sentence, names, [round(value, 4) for value in sure[: len(names)]], has_entities
            )
    return results


def _result(sentence: Sentence, tags: list[str], confidences: list[float], has_entities: bool) -> dict[str, Any]:
    text, offsets = sentence.text, sentence.offsets
    if text is None or offsets is None:
        text, ends = " ".join(sentence.tokens), accumulate(len(token) + 1 for token in sentence.tokens)
        offsets = [(end - 1 - len(token), end - 1) for token, end in zip(sentence.tokens, ends, strict=True)]
    entities = [
        {
            "type": kind,
            "text": text[offsets[first][0] : offsets[end - 1][1]],
            "start": offsets[first][0],
            "end": offsets[end - 1][1],
            "token_start": first,
            "token_end": end,
            "confidence": min(confidences[first:end]),
        }
        for kind, first, end in (schemes.spans(tags) if has_entities else [])
    ]
    return {"tokens": sentence.tokens, "tags": tags, "confidences": confidences, "entities": entities}
