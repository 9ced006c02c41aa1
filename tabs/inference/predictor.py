"""`tabs.load`: tags and entities for text or words."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from tabs.data import schemes
from tabs.data.corpus import Sentence
from tabs.data.cutting import Cut
from tabs.data.words import from_text, located
from tabs.data.writers.item import with_input
from tabs.errors import InputError
from tabs.models import hardware
from tabs.models.tagger import Tagger

Inputs = str | Iterable[str | Sequence[str] | Sentence]


def load(path: str | os.PathLike[str], device: str = "auto", *, cut: bool = True) -> "Predictor":
    """Opens a trained model. One that is damaged is refused.

    Args:
        path: a run's folder, a saved model's folder, or the name of a token classifier on the hub.
        device: a torch device, or "auto" for CUDA where there is one.
        cut: whether long inputs are tagged a sentence at a time.

    Returns:
        A predictor, with `labels` and `predict`.

    Example:
        >>> import tabs, tempfile
        >>> sentences = [(["Ada", "left"], ["B-PER", "O"]), (["Ask", "Ada"], ["O", "B-PER"])] * 50
        >>> with tempfile.TemporaryDirectory() as out:
        ...     run = tabs.train(sentences, out=out, embedding_size=16, hidden_size=16, lr=0.03)
        ...     tabs.load(out).predict("Ask Ada")["entities"][0]["text"]
        'Ada'
    """
    target = hardware.choose_device(device)
    return Predictor(Tagger.load(os.fspath(path)).to(target), cut)


class Predictor:
    """What `tabs.load` returns. `labels` lists the model's tags."""

    def __init__(self, tagger: Tagger, cut: bool = True) -> None:
        self._tagger, self._cut, self.labels = tagger, cut, list(dict.fromkeys(tagger.labels))

    def predict(self, inputs: Inputs) -> Any:
        """Tags texts or words.

        Args:
            inputs: one text; or a corpus, or a list of texts or of word lists.

        Returns:
            For one text a result, and otherwise a list of them. A result has `tokens`, `tags`, `confidences` and
            `entities`, and the input's `text`, id and metadata where it has any. An entity has `type`, `text`,
            `token_start`, `token_end`, `confidence`, and `start` and `end` in characters of the text, or else of the
            words joined by spaces.
        """
        if isinstance(inputs, str):
            return self.predict([inputs])[0]
        return predict_sentences(self._tagger, list(map(_sentence, inputs)), self._cut)


def predict_sentences(tagger: Tagger, sentences: Sequence[Sentence], cut: bool = True) -> list[dict[str, Any]]:
    parts = Cut(sentences, to_tag=True, enabled=cut)
    tags, confidences = _tagged(tagger, parts.pieces)
    found = zip(sentences, parts.joined(tags, tags), parts.joined(confidences, tags), strict=True)
    has_entities = tagger.has_entities
    return [_result(*one, has_entities) for one in found]


def _sentence(item: object) -> Sentence:
    if isinstance(item, Sentence):
        return item
    if isinstance(item, str):
        return from_text(item)
    if not isinstance(item, Sequence) or not all(isinstance(word, str) for word in item):
        raise InputError(f"each input must be a text or a list of words, got {item!r:.60}")
    return Sentence(list(item), [])


def _tagged(tagger: Tagger, sentences: Sequence[Sentence]) -> tuple[list[list[str]], list[list[float]]]:
    tags: list[list[str]] = [[] for _ in sentences]
    confidences: list[list[float]] = [[] for _ in sentences]
    filled = [at for at, sentence in enumerate(sentences) if sentence.tokens]
    for batch, _, scores in tagger.scored_batches(tagger.examples([sentences[at] for at in filled])):
        best = tagger.head.decode(scores, batch.words).clamp(min=0)
        sure = tagger.head.marginals(scores, batch.words).gather(2, best[..., None]).squeeze(2)
        for index, row, values in zip(batch.ids.tolist(), best.tolist(), sure.tolist(), strict=True):
            at = filled[index]
            tags[at] = [tagger.labels[tag] for tag in row[: len(sentences[at].tokens)]]
            confidences[at] = [round(value, 4) for value in values[: len(tags[at])]]
    return tags, confidences


def _result(sentence: Sentence, tags: list[str], confidences: list[float], has_entities: bool) -> dict[str, Any]:
    text, offsets = located(sentence)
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
    found = {"tokens": sentence.tokens, "tags": tags, "confidences": confidences, "entities": entities}
    return with_input(sentence, found if sentence.text is None else {"text": text} | found)
