"""Chooses the quickest way to run an encoder that gives the model's own result, by trying each on a small batch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from tabs.models.packed import bert, groups, one_row
from tabs.models.packed.inspection import Survey
from tabs.models.packed.tokens import NotPackable, Tokens, unpad
from tabs.models.packed.views import classifier_input, encoder_of, view_of, with_encoder

PATHS: dict[str, Callable[..., Tensor]] = {"fused": bert.encode, "packed": one_row.encode, "grouped": groups.encode}
_TOLERANCE_IN_FP32, _TOLERANCE_IN_LESS = 1e-4, 3e-2  # of the difference's norm over the result's


class PathChooser:
    """Remembers its checks. It checks again when the model changes, and when the longest sentence has doubled."""

    def __init__(self) -> None:
        self._checked: dict[Any, tuple[int, str | None]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return PathChooser, ()  # its keys hold classes that may have been made at run time

    def choose(self, model: nn.Module, found: Survey, tokens: Tokens, is_left_padded: bool = False) -> str:
        """A key of `PATHS`. Raises `NotPackable` if none is exact."""
        if found.obstacle:
            raise NotPackable(found.obstacle)
        names = ["fused"] * (found.may_be_fused and bert.fits(encoder_of(model))) + ["packed"]
        names += ["grouped"] * (not found.is_sharded)
        if tokens.ids.is_meta:  # it has no values to compare
            return names[0]
        is_left_padded |= found.is_sharded  # sharded processes have different batches, but must check together
        key = found, tuple(names), is_left_padded, tokens.types is None
        length, name = self._checked.get(key, (0, None))
        if not length or (name and not found.is_sharded and tokens.packing.longest >= 2 * length):
            name = _first_exact(model, names[names.index(name) if name else 0 :], tokens, is_left_padded)
            self._checked[key] = tokens.packing.longest, name
        if name is None:
            raise NotPackable("its output changes when the padding is taken away")
        return name


def encoder_output(states: Tensor, return_dict: bool | None) -> Any:
    return (states,) if return_dict is False else BaseModelOutput(last_hidden_state=states)


def head_output(model: nn.Module, states: Tensor, inputs: dict[str, Tensor], *, evaluating: bool = False) -> Tensor:
    """The classifier's input, given the encoder's output for `inputs`."""
    given = with_encoder(model, lambda *_, return_dict=None, **__: encoder_output(states, return_dict))
    return classifier_input(given, inputs, evaluating=evaluating)


def _first_exact(model: nn.Module, names: list[str], tokens: Tokens, is_left_padded: bool) -> str | None:
    encoder, device = view_of(encoder_of(model), evaluating=True), tokens.ids.device
    inputs = _trial_batch(tokens, getattr(encoder.config, "pad_token_id", None) or 0, is_left_padded)
    batch, filled = unpad(encoder, **inputs), inputs["attention_mask"].bool()
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        try:
            own = classifier_input(model, inputs, evaluating=True)
        except Exception as error:  # a model may raise anything. If the batch is at fault, its own call will say so
            raise NotPackable(f"a trial call raised {type(error).__name__}: {error}") from error
        if own.dim() != 3 or own.shape[:2] != filled.shape:
            return None
        for name in names:
            try:
                states = batch.padded(PATHS[name](encoder, batch.tokens))
                ours = head_output(model, states, inputs, evaluating=True)
            except torch.OutOfMemoryError:
                raise
            except Exception:  # this family does not take such a call
                continue
            if ours.shape == own.shape and _is_close(ours[filled], own[filled]):
                return name
    return None


def _trial_batch(tokens: Tokens, padding: int, is_left_padded: bool) -> dict[str, Tensor]:
    """The longest sentence, its second half padded on the right, and perhaps its first half padded on the left."""
    length = tokens.packing.longest
    start, half = int(tokens.packing.offsets[tokens.packing.lengths.argmax()]), length // 2
    columns = torch.arange(length, device=tokens.ids.device)
    places = torch.stack([columns, columns + half, columns - half][: 3 if is_left_padded else 2])
    filled, rows = (places >= 0) & (places < length), start + places.clamp(0, length - 1)
    inputs = {"input_ids": tokens.ids[rows].where(filled, padding), "attention_mask": filled.long()}
    return inputs if tokens.types is None else inputs | {"token_type_ids": tokens.types[rows] * filled}


def _is_close(ours: Tensor, own: Tensor) -> bool:
    products = torch.backends.cuda.matmul if own.is_cuda else torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    in_fp32 = own.element_size() >= 4 and products.fp32_precision not in ("tf32", "bf16")
    tolerance = _TOLERANCE_IN_FP32 if in_fp32 else _TOLERANCE_IN_LESS
    return bool((ours.float() - own.float()).norm() <= tolerance * own.float().norm())
