"""`tabs.load`: tags and entities for a text or for words."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tabs.data import schemes
from tabs.data.api import Data, as_sentences
from tabs.data.corpus import Sentence
from tabs.data.text.word_parts import ToTag
from tabs.data.text.words import covering, located, retagged
from tabs.data.writers import with_input
from tabs.models import hardware
from tabs.models.tagger import Tagger

Inputs = Data | Sentence | Mapping[str, Any]
_ERRORS_SHOWN = 20  # in a run's report
_CONTEXT = 40  # words shown on either side of an error, since an item may be a whole document


class Prediction(NamedTuple):
    sentence: Sentence  # with the model's tags, and a text's words split where its entities need that
    result: dict[str, Any]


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
            inputs: one text, record or sentence of a corpus; a list of those or of word lists; or anything else that
                `tabs.read` takes or gives, which needs no tags here. A string is a text, so give a file as a `Path`.

        Returns:
            For one input a result, and otherwise a list of them. A result has `tokens`, `tags`, `confidences` and
            `entities`, and the input's `text`, id and metadata where it has any. An entity has `type`, `text`,
            `token_start`, `token_end`, `confidence`, and `start` and `end` in characters of the text, or else of the
            words joined by spaces. Words that were given stay as they are; a text's word is split where an entity
            starts or ends inside it.
        """
        if isinstance(inputs, str | Sentence | Mapping):
            return self.predict([inputs])[0]
        return [result for _, result in predictions(self._tagger, as_sentences(inputs), self._cut)]


def predictions(tagger: Tagger, sentences: Sequence[Sentence], cut: bool = True) -> list[Prediction]:
    items, has_entities = ToTag(sentences, tagger.splitting, cut), tagger.has_entities
    return [
        Prediction(sentence, _result(sentence, confidences, has_entities))
        for sentence, confidences in items.tagged(*_tagged(tagger, items.pieces))
    ]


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


def _result(sentence: Sentence, confidences: list[float], has_entities: bool) -> dict[str, Any]:
    tags, (text, offsets) = sentence.tags, located(sentence)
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


def worst_errors(tagger: Tagger, sentences: Sequence[Sentence], cut: bool = True) -> list[dict[str, Any]]:
    """The sentences with the wrong tags that the model is surest of."""
    found = []
    for sentence, (tagged, result) in zip(sentences, predictions(tagger, sentences, cut), strict=True):
        tags = retagged(tagged, sentence.tokens, tagger.has_entities)
        confidences = [result["confidences"][at] for at in covering(tagged.tokens, sentence.tokens)]
        if wrong := [at for at, tag in enumerate(tags) if tag != sentence.tags[at]]:
            worst = max(wrong, key=confidences.__getitem__)
            near = slice(max(0, worst - _CONTEXT), worst + _CONTEXT + 1)
            shown = {"tokens": sentence.tokens[near], "gold": sentence.tags[near], "tags": tags[near]}
            found.append({"line": sentence.line, "confidence": confidences[worst], **shown})
    return sorted(found, key=lambda error: -error["confidence"])[:_ERRORS_SHOWN]
