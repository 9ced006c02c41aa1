"""One call of an encoder on a padded batch: what it passes and asks for, and the way to packed tokens and back."""

import inspect
import zlib
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tabs.encoder.tokens import CannotSpeedUp, Tokens, first_position
from tabs_kernels.encoder import Packing
from tabs_kernels.tensors import sent_together

_WITHOUT_EFFECT = ("attention_mask", "return_dict", "num_items_in_batch", "output_hidden_states")  # on real tokens
_FLAGS = ("output_attentions", "output_router_logits", "use_cache")
_BLOCKED = -1e4  # what a mask that is added to the attention's scores has, at most, where it hides a key


class Call(NamedTuple):
    arguments: dict[str, Any]  # all of them, by name
    inputs: dict[str, Tensor]  # those with an entry for each token, as `[batch, length, ...]`
    ids: NDArray[np.int64] | None  # [batch, length]
    real: NDArray[np.bool_]  # [batch, length]: false at the padding, as far as the mask shows it
    has_labelled_padding: bool
    wants_hidden_states: bool
    obstacle: str | None  # why it cannot be packed

    @property
    def device(self) -> torch.device:
        return next(iter(self.inputs.values())).device

    @property
    def is_left_padded(self) -> bool:
        return not self.real[:, 0].all()

    @property
    def is_repeatable(self) -> bool:
        """Whether it can run twice: not if it has a cache, or another object that a pass may write to."""
        return all(isinstance(value, Tensor | int | float | str | None) for value in self.arguments.values())

    def fingerprint(self) -> int:
        """A hash that is the same when gradient checkpointing repeats the call, with its random stream restored."""
        parts = self.real, self.real if self.ids is None else self.ids, torch.get_rng_state().numpy()
        asked = [(name, value is None, value is True) for name, value in self.arguments.items()]
        return zlib.crc32(b"".join([repr(asked).encode(), *(part.tobytes() for part in parts)]))


class Packed(NamedTuple):
    tokens: Tokens
    cells: Tensor  # [tokens], into the flattened batch
    shape: tuple[int, ...]  # batch and length

    def padded(self, states: Tensor) -> Tensor:
        """From `[tokens, hidden]` to `[batch, length, hidden]`.

        The padding gets ones. A loss such as a square would read zeros without sending a gradient back to show it.
        """
        grid = states.new_ones(self.shape[0] * self.shape[1], states.shape[1])
        # Not a view: one that is changed in place loses the hook that watches its gradient.
        return torch.ops.aten._unsafe_view(grid.index_copy_(0, self.cells, states), (*self.shape, states.shape[1]))


def read_call(encoder: Any, args: tuple[Any, ...], kwargs: dict[str, Any], labels: Any = None) -> Call:
    """Names the arguments, and brings the ids and the mask to the host, which waits for the device once."""
    arguments = dict(zip(parameter_names(type(encoder).forward), args, strict=False))
    if len(arguments) < len(args) or arguments.keys() & kwargs.keys():
        raise CannotSpeedUp("its arguments do not fit its signature; pass them by name")
    arguments |= kwargs
    given = {
        name: value for name, value in arguments.items() if value is not None and not (name in _FLAGS and not value)
    }
    shape, device = _shape_and_device(given)
    inputs = {
        name: part.expand(*shape, *part.shape[2:]) for name, part in given.items() if _is_per_token(name, part, shape)
    }
    inputs.pop("attention_mask", None)

    parts = {"ids": inputs.get("input_ids"), "mask": _keys_of(given.get("attention_mask"), shape)}
    parts["labels"] = labels if _is_per_token("labels", labels, shape) and labels.shape == shape else None
    sent = {name: part.to(device, torch.int64) for name, part in parts.items() if part is not None}
    host = dict(zip(sent, torch.stack(list(sent.values())).cpu().numpy(), strict=True)) if sent else {}
    mask = host.get("mask")
    is_clear = mask is not None and mask.any() and np.isin(mask, (0, 1)).all()
    # Another sequence of the batch's shape could not be told from the batch inside a linear layer.
    has_twin = any(_starts_with(part, shape) for name, part in given.items() if name not in (*inputs, "attention_mask"))
    real = host["mask"].astype(bool) if is_clear and not has_twin else np.ones(shape, bool)

    wanted = arguments.get("output_hidden_states")
    wants_hidden_states = bool(getattr(encoder.config, "output_hidden_states", False) if wanted is None else wanted)
    obstacle = _obstacle(encoder, arguments, given.keys() - inputs.keys(), real if is_clear else None)
    has_labelled_padding = "labels" in host and bool((host["labels"][~real] >= 0).any())
    return Call(arguments, inputs, host.get("ids"), real, has_labelled_padding, wants_hidden_states, obstacle)


def pack(encoder: Any, call: Call, with_padding: bool = False) -> Packed:
    """`with_padding` keeps the padding as tokens to which none attends."""
    kept = np.ones_like(call.real) if with_padding else call.real
    lengths = kept.sum(axis=1)
    offsets = np.concatenate([[0], lengths[lengths > 0].cumsum()])
    arrays = np.flatnonzero(kept), _positions(encoder, call)[kept], offsets, call.real[kept]
    cells, positions, offsets_on_device, is_key = sent_together(list(map(torch.from_numpy, arrays)), call.device)
    inputs = {name: part.flatten(0, 1).index_select(0, cells) for name, part in call.inputs.items()}
    packing = Packing(torch.from_numpy(offsets), offsets_on_device, is_key if with_padding else None)
    return Packed(Tokens(inputs, inputs.get("position_ids", positions), packing), cells, call.real.shape)


@cache
def parameter_names(forward: Any) -> list[str]:
    """The names of the parameters that a call may give by position."""
    parameters = list(inspect.signature(forward).parameters.values())[1:]
    return [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]


def _shape_and_device(given: dict[str, Any]) -> tuple[tuple[int, ...], torch.device]:
    name, dimensions = ("input_ids", 2) if "input_ids" in given else ("inputs_embeds", 3)
    first = given.get(name)
    if not isinstance(first, Tensor) or first.dim() != dimensions or not first.numel():
        raise CannotSpeedUp("the call has neither input_ids nor inputs_embeds of shape [batch, length]; pass one so")
    if first.device.type in ("meta", "xla") or (first.is_cuda and torch.cuda.is_current_stream_capturing()):
        raise CannotSpeedUp("its device or a CUDA graph needs every batch to have one shape; run it without them")
    if name == "input_ids" and first.is_floating_point():
        raise CannotSpeedUp("its input_ids are not integers")
    return tuple(first.shape[:2]), first.device


def _starts_with(value: Any, shape: tuple[int, ...]) -> bool:
    return isinstance(value, Tensor) and value.shape[:2] == shape


def _is_per_token(name: str, value: Any, shape: tuple[int, ...]) -> bool:
    """Ids, positions, boxes and the like. A row of them may stand for the whole batch."""
    fits = _starts_with(value, shape) or (
        name in ("position_ids", "token_type_ids") and _starts_with(value, (1, shape[1]))
    )
    return fits and (name == "inputs_embeds" or not value.is_floating_point())


def _keys_of(mask: Any, shape: tuple[int, ...]) -> Tensor | None:
    """`[batch, length]`: 1 for a token that some token attends to, 0 for the others, and 2 where that is unclear."""
    if not isinstance(mask, Tensor) or mask.dim() < 2 or (mask.shape[0], mask.shape[-1]) != shape:
        return None
    if mask.dim() == 2:
        return (mask == 1) + 2 * ((mask != 1) & (mask != 0)) if mask.is_floating_point() else mask
    if mask.shape[-2] not in (1, shape[1]):
        return None
    # Only in four dimensions is a mask of floats added to the scores.
    allowed = (mask > _BLOCKED if mask.dim() == 4 and mask.is_floating_point() else mask != 0).flatten(1, -2)
    sees_nothing = ~allowed.view(shape[0], -1, *mask.shape[-2:]).any(dim=3).all(dim=1)  # so it attends to everything
    return allowed.any(dim=1) * (1 + sees_nothing)


def _obstacle(encoder: Any, arguments: dict[str, Any], others: set[str], real: NDArray[np.bool_] | None) -> str | None:
    """`others` names the arguments that are not per token. `real` is None without a clear mask."""
    asked = {name for name in _FLAGS[:2] if arguments.get(name) is None and getattr(encoder.config, name, False)}
    if unknown := sorted((others | asked) - set(_WITHOUT_EFFECT)):
        return f"the call {'asks for' if unknown[0] in _FLAGS else 'passes'} {unknown[0]}"
    if not isinstance(arguments.get("output_hidden_states") or False, bool):
        return "the call asks for only some hidden states"
    if (mask := arguments.get("attention_mask")) is None:
        # transformers then takes positions that start again for the start of another sentence.
        return "the call passes position_ids without a mask" if arguments.get("position_ids") is not None else None
    if real is None or mask.dim() != 2:
        return "its attention mask is not 0 or 1 for each token"
    if ((real[:, 1:] > real[:, :-1]).sum(axis=1) + real[:, 0] != 1).any():
        return "a row of its attention mask is empty or has holes"
    return None


def _positions(encoder: Any, call: Call) -> NDArray[np.int64]:
    first = first_position(encoder)
    if not first or call.ids is None:
        return np.broadcast_to(first + np.arange(call.real.shape[1]), call.real.shape)
    counted = call.ids != first - 1
    return counted.cumsum(axis=1) * counted + first - 1
