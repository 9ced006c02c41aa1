"""`tabs.Pipeline`: transformers' pipeline, with the answers of `tabs predict`."""

import functools
from typing import Any

from transformers import TokenClassificationPipeline

from tabs.data.text.words import from_text
from tabs.errors import InputError
from tabs.inference.predictor import predictions
from tabs.models.tagger import Tagger
from tabs.models.transformer import TransformerStudent


class Pipeline(TokenClassificationPipeline):
    """A `pipeline_class` that finds words and sentences as training did, takes any length, and uses the saved head.

    Args:
        inputs: of a call: a text, or a list of texts.

    Returns:
        For each text, its entities as transformers groups them: `entity_group`, `score`, `word`, `start` and `end`.
        A model for plain tags gives one for each word.

    Example:
        >>> import tabs, transformers
        >>> tag = transformers.pipeline("token-classification", "runs/ner/model", pipeline_class=tabs.Pipeline)
        >>> [(entity["word"], entity["entity_group"]) for entity in tag("saw Ada in Oslo")]
        [('Ada', 'PER'), ('Oslo', 'LOC')]
    """

    def __call__(self, inputs: Any, **options: Any) -> Any:
        # These options only say how to group and to batch, which tabs decides itself, so they are ignored.
        if unknown := sorted(set(options) - {"aggregation_strategy", "batch_size", "num_workers", "stride"}):
            raise InputError(f"tabs.Pipeline takes no {unknown[0]}")
        texts = [inputs] if isinstance(inputs, str) else list(inputs)
        if not all(isinstance(text, str) for text in texts):
            raise InputError("inputs must be a text or a list of texts; for lists of words, use tabs.load")
        found = []
        for sentence, result in predictions(self._tagger, list(map(from_text, texts))):
            spans = [(one["type"], one["confidence"], (one["start"], one["end"])) for one in result["entities"]]
            if not self._tagger.has_entities:
                spans = list(zip(result["tags"], result["confidences"], sentence.offsets or [], strict=True))
            found.append([_group(result["text"], kind, score, *place) for kind, score, place in spans])
        return found[0] if isinstance(inputs, str) else found

    @functools.cached_property
    def _tagger(self) -> Tagger:
        student = TransformerStudent(self.model, self.tokenizer)
        return Tagger.with_saved_head(student, self.model.name_or_path).to(self.device)


def _group(text: str, kind: str, score: float, start: int, end: int) -> dict[str, Any]:
    return {"entity_group": kind, "score": score, "word": text[start:end], "start": start, "end": end}
