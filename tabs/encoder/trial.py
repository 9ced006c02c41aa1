"""Finds the quickest path that gives the encoder's own result, by trying each on a few sentences."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from tabs.encoder import fused, groups, one_row, padded
from tabs.encoder.call import Call, Packed, pack, read_call
from tabs.encoder.inspection import Survey
from tabs.encoder.linear import Products, RealRows
from tabs.encoder.tokens import CannotSpeedUp, Tokens, Wanted, listed_states
from tabs.encoder.views import has_set_attributes, view_of
from tabs_kernels.tensors import PLAIN_TYPES

PACKED_PATHS: dict[str, Callable[..., list[Tensor]]] = {
    "fused": fused.encode,
    "packed": one_row.encode,
    "grouped": groups.encode,
}
_TOLERANCE = 1e-4  # of the difference's norm over the result's
_TOLERANCE_IF_QUANTIZED = 3e-2  # such layers cannot be made to work in fp32
_SHORT = 128  # tokens. Long text is tried at this length and then on one row, or a trial would cost several steps
_COST_OF_ONE_GROUP = 2**31  # a pass so costly that all sentences share one
_STAND_IN_SCALE = 0.02  # of weights, as transformers starts them
_REBUILT = {"last_hidden_state", "pooler_output", "hidden_states"}  # of an encoder's outputs
_CACHES = {"cache", "past_key_values"}


class Verdict(NamedTuple):
    """What gave the encoder's own result."""

    packed_path: str | None = None  # the quickest of `PACKED_PATHS`
    skips_inside: bool = False  # whether the padded path's linear layers may skip the padding
    fuses_padding: bool = False  # whether the fused path can compute the padding too
    output_type: Any = BaseModelOutput
    fields: frozenset[str] = frozenset()  # of the output, that are not None
    obstacle: str | None = None  # why it cannot run on a view at all

    @property
    def keeps_cache(self) -> bool:
        return bool(self.fields & _CACHES)

    def output(self, encoder: Any, states: list[Tensor]) -> Any:
        """Builds the encoder's own kind of output from a path's states, once they are padded again."""
        parts: dict[str, Any] = {"last_hidden_state": states[0]}
        if "pooler_output" in self.fields:
            # ALBERT and BigBird have a bare linear layer there, and apply the tanh themselves.
            is_bare = hasattr(encoder.pooler, "in_features")
            parts["pooler_output"] = encoder.pooler(states[0][:, 0]).tanh() if is_bare else encoder.pooler(states[0])
        return self.output_type(**parts, **({"hidden_states": tuple(states[1:])} if states[1:] else {}))


class Sample(NamedTuple):
    """What a trial needs to know of a batch."""

    tokens: Tokens
    length: int  # to which it is padded
    is_left_padded: bool = False
    wants_hidden_states: bool = False


class Trials:
    """Remembers its verdicts. It tries again when the model or the kind of call changes, or the lengths have doubled.

    A sharded encoder's layers wait for all processes. Their trials therefore depend on nothing that their batches
    can differ in: they are made at the same call, run every path, and are not repeated for longer text.
    """

    def __init__(self) -> None:
        self._made: dict[Any, tuple[int, int, Verdict]] = {}

    def verdict(self, encoder: Any, found: Survey, sample: Sample) -> Verdict:
        takes_any_length = not getattr(encoder.config, "chunk_size_feed_forward", 0)
        names = ["fused"] * (found.may_be_fused and fused.fits(encoder)) + ["packed"] * takes_any_length
        # Each group is a pass of its own, which DDP cannot follow through checkpoints, nor other processes wait for.
        names += ["grouped"] * (takes_any_length and not found.is_sharded and not found.is_checkpointed)
        if sample.tokens.device.type == "meta":  # it has no values to compare
            return Verdict(names[0])
        sample = sample._replace(is_left_padded=sample.is_left_padded or found.is_sharded)
        kind_of_call = frozenset(sample.tokens.inputs), sample.is_left_padded, sample.wants_hidden_states
        key = found, tuple(names), kind_of_call, found.has_users_layers and encoder.training
        longest, length, verdict = self._made.get(key, (0, 0, None))
        has_doubled = sample.tokens.packing.longest >= 2 * longest or sample.length >= 2 * length
        if verdict is None or (has_doubled and not found.is_sharded):
            verdict = _tried(encoder, found, names, sample)
            self._made[key] = max(longest, sample.tokens.packing.longest), max(length, sample.length), verdict
        return verdict


def _tried(model: Any, found: Survey, names: list[str], sample: Sample) -> Verdict:
    has_flash = "flash" in (getattr(model.config, "_attn_implementation", None) or "")  # which refuses fp32
    converted = _without_zeros if found.has_users_layers else _in_fp32
    encoder = view_of(model, evaluating=True, converted=converted, attention="eager" if has_flash else None)
    longest = sample.tokens.packing.longest
    with torch.no_grad(), _at_full_precision(sample.tokens.device):
        if sample.length > 2 * _SHORT and not found.is_sharded:
            with suppress(CannotSpeedUp):  # BigBird is another model on short text
                verdict = _compared(encoder, found, names, _trial_call(encoder, sample, _SHORT, min(_SHORT, longest)))
                long_row = _trial_call(encoder, sample, sample.length, longest - longest // 8, rows=1)
                if verdict.packed_path and _holds_for(encoder, verdict, long_row):
                    return verdict
        return _compared(encoder, found, names, _trial_call(encoder, sample, sample.length, longest))


def _compared(encoder: Any, found: Survey, names: list[str], call: Call) -> Verdict:
    if (own := _own_output(view := view_of(encoder), encoder, call)) is None:
        return Verdict()
    if has_set_attributes(view, encoder):
        return Verdict(obstacle="a layer of the script's own stores results on itself; return them instead")
    if not found.is_sharded and not own[0].isfinite().all():
        raise CannotSpeedUp("its output is not finite, so no trial can compare the paths; mend its weights")

    real = torch.from_numpy(call.real).to(call.device)
    agrees = partial(_agrees, encoder, own)
    skipping = Products(real=RealRows(call.real.shape, real.flatten().nonzero().squeeze(1)))
    skips_inside = agrees(real, partial(padded.run, encoder, call.arguments, skipping))
    verdict = Verdict(skips_inside=skips_inside, output_type=type(own), fields=frozenset(own))
    if not verdict.fields <= _REBUILT | _CACHES:
        return verdict
    batch, output_of = pack(encoder, call), partial(_packed_output, encoder, verdict, call)
    for name in names if skips_inside or found.is_sharded else []:
        if all(agrees(real, partial(output_of, batch, encode)) for encode in _variants(name)):
            whole = partial(output_of, pack(encoder, call, with_padding=True), fused.encode)
            return verdict._replace(packed_path=name, fuses_padding=name == "fused" and agrees(real | True, whole))
    return verdict


def _holds_for(encoder: Any, verdict: Verdict, call: Call) -> bool:
    """Whether a path that gave the encoder's own result on short sentences does so on this call too."""
    assert verdict.packed_path is not None
    own, real = _own_output(view_of(encoder), encoder, call), torch.from_numpy(call.real).to(call.device)
    ours = partial(_packed_output, encoder, verdict, call, pack(encoder, call), PACKED_PATHS[verdict.packed_path])
    return own is not None and _agrees(encoder, own, real, ours)


def _own_output(view: Any, encoder: Any, call: Call) -> Any:
    """The encoder's own result, or None if it needs arguments that a trial leaves out."""
    try:
        return padded.run_view(view, encoder, call.arguments)
    except (CannotSpeedUp, torch.OutOfMemoryError):
        raise
    except IndexError as error:  # the batch is at fault, and the model's own call will say so
        raise CannotSpeedUp(f"a trial call raised IndexError: {error}") from error
    except Exception:
        return None


def _variants(name: str) -> list[Callable[..., list[Tensor]]]:
    """Groups must give the same result without any padding, and with padding that holds other tokens."""
    if name == "grouped":
        return [partial(groups.encode, pass_cost=cost) for cost in (0, _COST_OF_ONE_GROUP)]
    return [PACKED_PATHS[name]]


def _packed_output(
    encoder: Any, verdict: Verdict, call: Call, batch: Packed, encode: Callable[..., list[Tensor]]
) -> Any:
    states = encode(encoder, batch.tokens, Products(), Wanted(call.wants_hidden_states))
    return verdict.output(encoder, [batch.padded(part) for part in states])


def _agrees(encoder: Any, own: Any, compared: Tensor, run: Callable[[], Any]) -> bool:
    """Whether `run` gives `own` at the places marked in `compared`, and in the first row's pooled output."""

    def parts(output: Any) -> list[Tensor]:
        states = [part[:, : compared.shape[1]][compared] for part in listed_states(output)]
        return states + ([output.pooler_output[0]] if "pooler_output" in output else [])

    is_quantized = getattr(encoder.config, "quantization_config", None) is not None
    tolerance = _TOLERANCE_IF_QUANTIZED if is_quantized else _TOLERANCE
    try:
        pairs = zip(parts(run()), parts(own), strict=True)
        return all(
            ours.shape == theirs.shape and (ours - theirs).norm() <= tolerance * theirs.norm() for ours, theirs in pairs
        )
    except torch.OutOfMemoryError:
        raise
    except Exception:  # this family does not take such a call
        return False


def _trial_call(encoder: Any, sample: Sample, length: int, longest: int, rows: int = 3) -> Call:
    """Padded to `length`: `longest` tokens of a sentence, their second half, and perhaps the first, padded left."""
    packing, config = sample.tokens.packing, encoder.config
    start, columns = int(packing.offsets[packing.lengths.argmax()]), torch.arange(length, device=sample.tokens.device)
    shifts = [0, longest // 2, (longest + 1) // 2 - length][: min(rows, 3 if sample.is_left_padded else 2)]
    places = torch.stack([columns + shift for shift in shifts])
    real, tokens = (places >= 0) & (places < longest), start + places.clamp(0, longest - 1)
    inputs = {name: _in_fp32(part[tokens]) for name, part in sample.tokens.inputs.items()}
    if "input_ids" in inputs:
        inputs["input_ids"] = inputs["input_ids"].where(real, getattr(config, "pad_token_id", None) or 0)
        if isinstance(masked := getattr(config, "mask_token_id", None), int):
            inputs["input_ids"][0, 0] = masked  # ESM scales a sentence by its share of these
    flags = {"output_hidden_states": sample.wants_hidden_states, "output_attentions": False, "return_dict": True}
    return read_call(encoder, (), inputs | flags | {"attention_mask": real.long()})


def _in_fp32(value: Any) -> Any:
    return value.float() if type(value) in PLAIN_TYPES and value.dtype in (torch.float16, torch.bfloat16) else value


def _without_zeros(value: Any) -> Any:
    """An adapter often starts at zero, which would hide what it will do once it has learnt."""
    if type(value) is not nn.Parameter or not value.requires_grad or value.any():
        return _in_fp32(value)
    return _STAND_IN_SCALE * torch.arange(value.numel(), device=value.device).sin().view_as(value).to(_in_fp32(value))


@contextmanager
def _at_full_precision(device: torch.device) -> Iterator[None]:
    """Under TF32 or autocast, rounding would hide a small difference, such as one sentence leaking into the next."""
    products: Any = torch.backends.cuda.matmul if device.type == "cuda" else torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = products.fp32_precision
    is_reduced = before in ("tf32", "bf16")
    if is_reduced:
        products.fp32_precision = "ieee"
    try:
        with torch.autocast(device.type, enabled=False), torch.random.fork_rng(devices=[]):
            yield
    finally:
        if is_reduced:
            products.fp32_precision = before
