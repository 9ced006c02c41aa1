"""Decides what one call can save, and says why it cannot save more."""

from typing import Any, NamedTuple

import torch

from tabs.encoder import break_even, padded
from tabs.encoder.call import Call
from tabs.encoder.padding import READ, UNREAD
from tabs.encoder.trial import Verdict

NOT_KNOWN_YET = "no gradient has shown yet that nothing reads it; the first backward pass will"


class Situation(NamedTuple):
    padding: str  # a `PaddingWatch`'s verdict
    is_under_head: bool  # whether one of transformers' token classifiers makes the call
    learns: bool  # whether the encoder or its input wants a gradient
    may_sample: bool


class Plan(NamedTuple):
    verdict: Verdict
    path: str
    skips_padding: bool
    samples: bool
    not_saved: list[str]
    in_int8: bool = False


def plan_for(encoder: Any, call: Call, verdict: Verdict, situation: Situation) -> Plan:
    """In training mode it does not depend on whether gradients are on: a reentrant checkpoint first runs without."""
    is_training = encoder.training and situation.learns
    why_padding = None if call.real.all() else _why_padding_is_computed(call, verdict, situation, is_training)
    obstacle = _why_not_packed(encoder, call, verdict, situation)
    not_saved = [f"The padding is computed, since {why_padding}."] if why_padding else []

    pays = (call.real.size if why_padding else call.real.sum()) >= break_even.fewest_tokens(encoder, call.device)
    samples = is_training and situation.may_sample and bool(pays)
    if is_training and situation.may_sample and not pays:
        not_saved.append(
            "The backward pass is exact, since a draw costs more than it spares with so small a model or batch on this "
            "device; a larger batch would help."
        )

    if why_padding:
        is_fused = is_training and verdict.fuses_padding and not obstacle
        return Plan(verdict, "fused" if is_fused else "padded" if samples else "plain", False, samples, not_saved)
    if not obstacle and verdict.packed_path:
        return Plan(verdict, verdict.packed_path, True, samples, not_saved)
    skips = padded.real_rows(encoder, call.real, call.device) is not None
    if not call.real.all():
        saved = "Only the linear layers skip the padding" if skips else "The padding is computed"
        not_saved.append(f"{saved}, since {obstacle}; batches of like length would help.")
    else:
        not_saved.append(f"The batch is not packed, since {obstacle}.")
    return Plan(verdict, "padded" if skips or samples else "plain", skips, samples, not_saved)


def _why_padding_is_computed(call: Call, verdict: Verdict, situation: Situation, is_training: bool) -> str | None:
    if not verdict.fields:
        return "this encoder does not run on ids and a mask alone, so no trial shows what skipping it would change"
    if not verdict.skips_inside:
        return "this encoder's output changes when the padding is taken away; batches of like length would help"
    if situation.padding == READ:
        also = ", or the script takes gradients with respect to hidden states" * call.wants_hidden_states
        advice = "mask the padding in the loss, an LSTM or a convolution"
        return f"the loss depends on the encoder's output there{also}; {advice}"
    if call.has_labelled_padding:
        return "it has labels; pad them with -100"
    if situation.padding != UNREAD and (is_training or (situation.learns and torch.is_grad_enabled())):
        return NOT_KNOWN_YET
    asks_for_more = call.wants_hidden_states or call.arguments.get("output_attentions")
    if not is_training and (asks_for_more or not situation.is_under_head):
        return (
            "in evaluation or with a frozen encoder no gradient shows who reads it; "
            "only the logits of transformers' own token classifiers are known not to"
        )
    return None


def _why_not_packed(encoder: Any, call: Call, verdict: Verdict, situation: Situation) -> str | None:
    if call.obstacle:
        return call.obstacle
    if not verdict.packed_path:
        return "this encoder cannot be packed"
    is_watched = encoder.training and situation.padding == UNREAD and not call.real.all()
    if call.wants_hidden_states and not is_watched and (encoder.training or torch.is_grad_enabled()):
        return "the script may want gradients with respect to the hidden states"  # packed ones are only copies
    has_pad_ids = call.ids is not None and (call.ids == getattr(encoder.config, "pad_token_id", None)).any()
    if has_pad_ids and call.arguments.get("attention_mask") is None and verdict.packed_path != "fused":
        return "the call has padding and no attention_mask"  # XLM then makes a mask from the ids
    if verdict.keeps_cache and not situation.is_under_head and call.arguments.get("use_cache") is not False:
        return "the call returns a cache, which use_cache=False would spare"
    return None
