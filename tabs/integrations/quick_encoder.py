"""Stands in for a sped-up model's encoder: takes the padded batch, packs it, selects, and pads the result again."""

import inspect
import logging
import zlib
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tabs.integrations.find_head import last_layer
from tabs.models.packed.inspection import survey
from tabs.models.packed.paths import PATHS, PathChooser, encoder_output, head_output
from tabs.models.packed.tokens import NotPackable, PackedCall, Unpadded, unpad
from tabs.models.packed.views import encoder_of
from tabs.selection.in_batch import LARGE_CORPUS, Chosen, InBatchSelection, Labelled, is_too_small
from tabs.selection.scorer import Scorer, ScorerSetup
from tabs.selection.stopwatch import Stopwatch
from tabs_kernels.vote.problem import MAX_CLASSES

_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_WITHOUT_EFFECT = ("return_dict", "use_cache", "num_items_in_batch")  # on the last hidden states
_EXTRA_OUTPUTS = ("output_hidden_states", "output_attentions", "output_router_logits")
_log = logging.getLogger("tabs")


@dataclass
class Savings:
    """Counts over a sped-up model's training calls, as `tabs.savings` gives them.

    Args:
        calls: the calls in training mode with gradients.
        selecting_calls: those that left some tokens out of the backward pass.
        padded_tokens: the size of their batches, padding included. The plain model trains on all of these.
        scanned_tokens: the tokens that went through the cheap pass without gradients.
        trained_tokens: the tokens that went through the encoder with gradients.
        path: how the last call ran: "fused", "packed", "grouped", or "plain" for the model's own way.

    Example:
        >>> import tabs
        >>> print(tabs.Savings(10, 8, 1000, 300, 150, "fused"))
        Gradients for 15% of 1,000 padded tokens, and a scan of 30%; 8 of 10 calls selected (fused path).
    """

    calls: int = 0
    selecting_calls: int = 0
    padded_tokens: int = 0
    scanned_tokens: int = 0
    trained_tokens: int = 0
    path: str = "plain"

    def __str__(self) -> str:
        trained, scanned = (count / max(1, self.padded_tokens) for count in (self.trained_tokens, self.scanned_tokens))
        return (
            f"Gradients for {trained:.0%} of {self.padded_tokens:,} padded tokens, and a scan of {scanned:.0%}; "
            f"{self.selecting_calls:,} of {self.calls:,} calls selected ({self.path} path)."
        )


class QuickEncoder:
    def __init__(self, selects: bool) -> None:
        self.selects, self.savings = selects, Savings()
        self._paths, self._selection, self._warned = PathChooser(), InBatchSelection(), set[str]()
        self._first_sentences = set[int]()

    def __call__(self, model: nn.Module, labels: Any, /, *args: Any, **kwargs: Any) -> Any:
        encoder = encoder_of(model)
        given = dict(zip(_parameter_names(type(encoder).forward), args, strict=False)) | kwargs
        inputs = {name: given[name] for name in _INPUTS if given.get(name) is not None}
        is_training = model.training and torch.is_grad_enabled()
        labels = labels if isinstance(labels, Tensor) and not labels.is_floating_point() else None
        try:
            _check_call(encoder, given)
            found, batch = survey(encoder), unpad(encoder, **inputs, labels=labels)
            path = self._paths.choose(model, found, batch.tokens, batch.is_left_padded)
        except NotPackable as reason:
            self.warn_once(model, str(reason))
            output = encoder(*args, **kwargs)
            self._count(is_training, "plain", *[output[0].shape[:-1].numel()] * 2)
            return output

        chosen = None
        if self.selects and is_training and labels is not None and not found.is_sharded:
            chosen = self._choose(model, path, batch, inputs, labels)
        if chosen is None:
            states, trained = PATHS[path](encoder, batch.tokens), len(batch.cells)
        else:
            states, trained = chosen.states(), int(np.count_nonzero(chosen.weights))
        self._count(is_training, path, batch.mask.size, trained)
        return encoder_output(batch.padded(states), given.get("return_dict"))

    def warn_once(self, model: nn.Module, reason: str) -> None:
        if reason not in self._warned:
            self._warned.add(reason)
            _log.warning("speed_up runs %s in its own way, since %s", type(model).__name__, reason)

    def _choose(
        self, model: nn.Module, path: str, batch: Unpadded, inputs: dict[str, Tensor], labels: Tensor
    ) -> Chosen | None:
        classifier, corpus_size = last_layer(model), self._corpus_size(batch)
        if classifier is None or not 2 <= classifier.out_features <= MAX_CLASSES or is_too_small(corpus_size):
            return None

        def features(states: Tensor) -> Tensor:
            return head_output(model, batch.padded(states), inputs, evaluating=True)

        def labelled() -> Labelled:
            tokens = torch.arange(len(batch.cells), device=batch.cells.device)
            return Labelled(labels, batch.padded(tokens[:, None]).squeeze(-1))

        call = PackedCall(PATHS[path], encoder_of(model), batch.tokens, features)
        # The seed leaves torch's stream alone, so a scan that does not pay changes no result.
        seed = zlib.crc32(batch.tokens.packing.lengths.numpy().tobytes())
        chosen = self._selection.choose(call, labelled, Scorer(ScorerSetup(classifier), Stopwatch()), seed, corpus_size)
        self.savings.selecting_calls = self._selection.selecting_steps
        self.savings.scanned_tokens = self._selection.scanned_tokens
        return chosen

    def _corpus_size(self, batch: Unpadded) -> int:
        """The script owns the loader, so a corpus counts as large until its sentences come round again."""
        known = len(self._first_sentences)
        if known >= LARGE_CORPUS:
            return known
        self._first_sentences.update(zlib.crc32(ids[filled]) for ids, filled in zip(batch.ids, batch.mask, strict=True))
        return known if len(self._first_sentences) == known else LARGE_CORPUS

    def _count(self, is_training: bool, path: str, padded: int, trained: int) -> None:
        self.savings.path = path
        if is_training:
            self.savings.calls += 1
            self.savings.padded_tokens += padded
            self.savings.trained_tokens += trained


def _check_call(encoder: Any, given: dict[str, Any]) -> None:
    for name in _EXTRA_OUTPUTS:
        if given.get(name) or (given.get(name) is None and getattr(encoder.config, name, False)):
            raise NotPackable(f"the call asks for {name}")
    for name, value in given.items():
        if value is not None and name not in (*_INPUTS, *_WITHOUT_EFFECT, *_EXTRA_OUTPUTS):
            raise NotPackable(f"the call passes {name}")
    if given.get("input_ids") is None:
        raise NotPackable("the call has no input_ids")


@cache
def _parameter_names(forward: Any) -> list[str]:
    return list(inspect.signature(forward).parameters)[1:]
