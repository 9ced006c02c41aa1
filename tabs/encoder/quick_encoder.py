"""Takes a call down through an encoder, once: plans it, runs it on one path, and watches the gradient that returns."""

import logging
from collections import OrderedDict
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.module_tracker import ModuleTracker

from tabs.encoder import break_even, compiled, padded
from tabs.encoder.call import Call, Packed, pack, read_call
from tabs.encoder.inspection import Survey, survey
from tabs.encoder.linear import Products
from tabs.encoder.padding import PaddingWatch
from tabs.encoder.planning import NOT_KNOWN_YET, Plan, Situation, plan_for
from tabs.encoder.rounding import RoundingCheck, int8_is_quicker
from tabs.encoder.sampling import Draws, Needs
from tabs.encoder.savings import Savings, Tally
from tabs.encoder.tokens import CannotSpeedUp, Tokens, Wanted
from tabs.encoder.trial import PACKED_PATHS, Sample, Trials, Verdict
from tabs.encoder.views import own_forward

_REMEMBERED_PLANS = 1024  # more than the calls that can wait for one backward pass
_NEVER_CALLED = "No call has reached the encoder's forward yet. A compiled model, or a call of its layers, never does."
_log = logging.getLogger("tabs")


class HeadCall(NamedTuple):
    """What is known of the caller, if that is one of transformers' own token classifiers."""

    labels: Any
    learns: bool = False  # whether the head's own layers do


class QuickEncoder:
    """What is known of one encoder and its script. It holds no module, so that a copy of the model has its own."""

    def __init__(self, samples: bool) -> None:
        self.samples, self._savings = samples, Savings()
        self._trials, self.padding, self._rounding = Trials(), PaddingWatch(), RoundingCheck()
        self._needs = Needs()
        self._plans = OrderedDict[int, tuple[Plan, bool]]()  # by fingerprint, with whether gradients were on
        self._not_saved: dict[bool, tuple[str, ...]] = {}  # by the last call in training, and in evaluation
        self._logged = set[str]()

    @property
    def savings(self) -> Savings:
        reasons = (reason for is_training in (True, False) for reason in self._not_saved.get(is_training, ()))
        return replace(self._savings, not_saved=tuple(dict.fromkeys(reasons if self._not_saved else [_NEVER_CALLED])))

    def __call__(self, encoder: Any, args: tuple[Any, ...], kwargs: dict[str, Any], head: HeadCall | None) -> Any:
        """Takes the place of the encoder's own `forward`."""
        is_recomputation = ModuleTracker().is_bw
        try:
            _refuse_where_the_host_sets_the_time(encoder, args, kwargs)
            found, call = survey(encoder), read_call(encoder, args, kwargs, head and head.labels)
            batch, fingerprint = pack(encoder, call), hash((call.fingerprint(), self.samples, encoder.training))
            plan = self._earlier_plan(fingerprint, is_recomputation, encoder.training)
            plan = plan or self._plan(encoder, found, call, batch, head is not None)
            self._remember(fingerprint, plan, has_gradient=torch.is_grad_enabled() or not encoder.training)
            tokens = len(batch.cells) if plan.skips_padding else call.real.size
            products = Products(plan.in_int8, self._draws(tokens) if plan.samples else None)
            with _precision(products):
                output = _run(encoder, call, batch, plan, products)
        except CannotSpeedUp as reason:
            output = own_forward(encoder, *args, **kwargs)
            size = 0 if is_recomputation else output[0].shape[:-1].numel()
            self._count(encoder.training and not is_recomputation, "plain", size, size)
            self.stand_aside(encoder, str(reason))
            return output
        if head and head.learns and torch.is_grad_enabled() and plan.skips_padding and not output[0].requires_grad:
            output[0].requires_grad_()  # so that the head's gradient shows whether it reads a frozen encoder's padding
        self.padding.watch(output, call.real, plan.skips_padding)
        if not is_recomputation:
            self._count(encoder.training, plan.path, call.real.size, tokens)
            self._report(encoder, plan.not_saved, logging.INFO if plan.verdict.skips_inside else logging.WARNING)
        return output

    def verdict(self, encoder: Any, tokens: Tokens) -> Verdict:
        """Finds the path for sentences that were never padded."""
        try:
            return self._trials.verdict(encoder, survey(encoder), Sample(tokens, tokens.packing.longest))
        except CannotSpeedUp:
            return Verdict()

    def encode(self, encoder: Any, path: str, tokens: Tokens, rows: Tensor) -> Tensor:
        """The last hidden states of some `rows` of sentences that were never padded, on the path of their `verdict`."""
        count, wanted = len(tokens.positions), Wanted(rows=rows)
        if encoder.training:
            self._count(True, path, count, count)
        if self.samples and encoder.training and count >= break_even.fewest_tokens(encoder, tokens.device):
            states_of = partial(_packed_states, path, tokens, wanted)
            in_int8 = int8_is_quicker(encoder, tokens.device) and self._rounding.allows_int8(encoder, states_of)
            products = Products(in_int8, self._draws(count))
            with _precision(products):
                return states_of(encoder, products)
        if compiled.takes(path, encoder):
            return compiled.encode(path, encoder, tokens, rows)
        return _packed_states(path, tokens, wanted, encoder, Products())

    def stand_aside(self, encoder: Any, reason: str) -> None:
        self._report(encoder, [f"Nothing is saved, since {reason}."], logging.WARNING)

    def state_dict(self) -> dict[str, Any]:
        """What a resumed run needs to make the choices of an unbroken one."""
        self.padding.settle()
        counts = {"calls": self._savings.calls, "selecting_calls": self._savings.selecting_calls}
        counts |= {"padded_tokens": self._savings.padded_tokens, "trained_tokens": self._savings.trained_tokens}
        return {"padding": self.padding.verdict, "rounding": asdict(self._rounding), "savings": counts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.padding.verdict, self._rounding = state["padding"], RoundingCheck(**state["rounding"])
        self._savings = Savings(**state["savings"])

    def _plan(self, encoder: Any, found: Survey, call: Call, batch: Packed, is_under_head: bool) -> Plan:
        sample = Sample(batch.tokens, call.real.shape[1], call.is_left_padded, call.wants_hidden_states)
        verdict = self._trials.verdict(encoder, found, sample)
        if verdict.obstacle:
            raise CannotSpeedUp(verdict.obstacle)
        learns = any(part.requires_grad for part in chain(call.inputs.values(), encoder.parameters()))
        padding = self.padding.verdict_for(has_gradient=learns and encoder.training)
        plan = plan_for(encoder, call, verdict, Situation(padding, is_under_head, learns, self.samples))
        if not plan.samples or found.is_sharded or not call.is_repeatable or not int8_is_quicker(encoder, call.device):
            return plan  # the check repeats the call, which a sharded encoder's other processes would have to join
        states_of = partial(_real_states, call, batch, plan)
        if self._rounding.allows_int8(encoder, states_of):
            return plan._replace(in_int8=True)
        reason = "The forward pass is not in int8, which would move this encoder's outputs too far beside its dropout."
        return plan._replace(not_saved=[*plan.not_saved, reason])

    def _draws(self, tokens: int) -> Draws:
        self._needs.read()
        return Draws(Tally(self._savings, tokens), self._needs)

    def _report(self, encoder: Any, reasons: list[str], level: int) -> None:
        """Keeps the reasons for `savings`, and logs each of them once."""
        self._not_saved[encoder.training] = tuple(reasons)
        for reason in reasons:
            if reason not in self._logged and NOT_KNOWN_YET not in reason:
                self._logged.add(reason)
                _log.log(level, "speeding up %s: %s", type(encoder).__name__, reason)

    def _earlier_plan(self, fingerprint: int, is_recomputation: bool, is_training: bool) -> Plan | None:
        """The plan of the call that this one repeats: under a checkpoint, or now with gradients where it had none."""
        plan, had_gradient = self._plans.get(fingerprint, (None, True))
        return plan if is_recomputation or (is_training and torch.is_grad_enabled() and not had_gradient) else None

    def _remember(self, fingerprint: int, plan: Plan, has_gradient: bool) -> None:
        self._plans.pop(fingerprint, None)
        self._plans[fingerprint] = plan, has_gradient
        if len(self._plans) > _REMEMBERED_PLANS:
            self._plans.popitem(last=False)

    def _count(self, is_training: bool, path: str, padded_tokens: int, trained_tokens: int) -> None:
        self._savings.path = path
        if is_training:
            self._savings.calls += 1
            self._savings.padded_tokens += padded_tokens
            self._savings.trained_tokens += trained_tokens


def _refuse_where_the_host_sets_the_time(encoder: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Leaves a batch that is too small for a GPU alone. A sharded encoder's processes must all act alike, though."""
    given = (*args[:1], kwargs.get("input_ids"), kwargs.get("inputs_embeds"))
    first = next((each for each in given if isinstance(each, Tensor)), None)
    if first is None or first.is_cpu or first.shape[:2].numel() >= break_even.fewest_tokens(encoder, first.device):
        return
    if not (torch.distributed.is_available() and torch.distributed.is_initialized() and survey(encoder).is_sharded):
        raise CannotSpeedUp("this device is done with a batch before the host has started it; a larger one would help")


def _run(encoder: Any, call: Call, batch: Packed, plan: Plan, products: Products) -> Any:
    if plan.path == "plain":
        return own_forward(encoder, **call.arguments)
    if plan.path == "padded":
        real = padded.real_rows(encoder, call.real, call.device) if plan.skips_padding else None
        return padded.run(encoder, call.arguments, products._replace(real=real))
    batch = batch if plan.skips_padding else pack(encoder, call, with_padding=True)
    states = PACKED_PATHS[plan.path](encoder, batch.tokens, products, Wanted(call.wants_hidden_states))
    output = plan.verdict.output(encoder, [batch.padded(part) for part in states])
    as_asked = call.arguments.get("return_dict")
    return (
        output
        if (getattr(encoder.config, "return_dict", True) if as_asked is None else as_asked)
        else output.to_tuple()
    )


def _real_states(call: Call, batch: Packed, plan: Plan, encoder: Any, products: Products) -> Tensor:
    states = _run(encoder, call, batch, plan, products)[0]
    return states.flatten(0, 1)[batch.cells] if states.shape[:2] == batch.shape else states


def _packed_states(path: str, tokens: Tokens, wanted: Wanted, encoder: Any, products: Products) -> Tensor:
    return PACKED_PATHS[path](encoder, tokens, products, wanted)[0]


def _precision(products: Products) -> AbstractContextManager[Any]:
    """The int8 kernel reads and writes fp32, so casts around it would only cost time."""
    return torch.autocast("cpu", enabled=False) if products.in_int8 else nullcontext()
