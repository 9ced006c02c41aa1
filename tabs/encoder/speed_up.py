"""`tabs.speed_up`: finds the transformers encoders in a model, and binds a quicker `forward` to each."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TypeVar
from weakref import WeakSet

from torch import nn

from tabs.encoder import binding
from tabs.encoder.call import parameter_names
from tabs.encoder.inspection import encoders_in, reads_text
from tabs.encoder.quick_encoder import HeadCall, QuickEncoder
from tabs.encoder.savings import Savings
from tabs.errors import InputError
from tabs.migrations.pickles import drop_old_speed_up

Model = TypeVar("Model", bound=nn.Module)

_NO_ENCODER = "it holds no text encoder with transformers' own forward; keep one, such as an AutoModel, as a submodule"
_WRAPPED = "something else has replaced its encoder's forward; call tabs.speed_up before that"
# Homes of the layers that a head may have without one token reading another.
_TOKEN_WISE = (
    "transformers.",
    "peft.",
    *(f"torch.nn.modules.{name}" for name in ("linear", "dropout", "normalization", "activation", "container")),
)
_head_call = ContextVar[HeadCall | None]("tabs_head_call", default=None)
_left_alone = WeakSet[nn.Module]()
_log = logging.getLogger("tabs")


def speed_up(model: Model, select: str = "auto") -> Model:
    """Makes the transformers encoders inside a model faster, in place. Call the model as before, under any loss.

    They skip the padding where nothing reads it. In training, the backward pass works on a weighted sample of the
    tokens, whose mean is the true gradient, and on a CPU the forward pass may be in int8. What cannot be sped up runs
    as it did, and `tabs.savings` and the log say why.

    Args:
        model: any module with a transformers encoder in it, or the bare encoder.
        select: "auto" samples the backward pass where that saves work. "none" only skips the padding, which gives the
            plain model's outputs, loss and gradients.

    Returns:
        `model` itself. Its parameters, state dict and saved files are unchanged.

    Example:
        >>> import tabs, torch, transformers
        >>> sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 9}
        >>> model = tabs.speed_up(transformers.BertForTokenClassification(transformers.BertConfig(**sizes)))
        >>> input_ids = torch.tensor([[1, 2, 3], [4, 0, 0]])
        >>> model(input_ids, attention_mask=input_ids > 0).logits.shape
        torch.Size([2, 3, 2])
    """
    if select not in ("auto", "none"):
        raise InputError(f'select must be "auto" or "none", got {select!r}')
    encoders = encoders_in(model)
    for module in model.modules():
        drop_old_speed_up(vars(module))
    for encoder in encoders:
        if binding.is_bound(encoder):
            vars(encoder)[binding.STATE].samples = select == "auto"
        elif not binding.is_wrapped(encoder):
            binding.bind(encoder, _encoder_forward, QuickEncoder(samples=select == "auto"))
    watches = [each.padding for each in binding.states_in(model)]
    for watch in watches:
        watch.others = [other for other in watches if other is not watch]
    for head in filter(_is_token_classifier, model.modules()):
        if binding.can_bind(head) and not binding.is_bound(head):
            binding.bind(head, _head_forward)
    if (reason := _why_left_alone(encoders)) and model not in _left_alone:
        _left_alone.add(model)
        _log.warning("speed_up leaves %s as it is, since %s", type(model).__name__, reason)
    return model


def savings(model: nn.Module) -> Savings:
    """What `tabs.speed_up` has saved so far in this process, and what it has not saved, and why.

    Args:
        model: what was given to `tabs.speed_up`, or a wrapper around it. The counts of its encoders are added up.

    Returns:
        A `tabs.Savings`, which prints as sentences.

    Example:
        >>> import tabs, torch, transformers
        >>> sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 9}
        >>> model = tabs.speed_up(transformers.BertForTokenClassification(transformers.BertConfig(**sizes)))
        >>> input_ids = torch.tensor([[1, 2, 3], [4, 0, 0]])
        >>> for _ in range(2):  # the first step computes the padding, and finds that the loss does not read it
        ...     model(input_ids, attention_mask=input_ids > 0).logits[input_ids > 0].sum().backward()
        >>> tabs.savings(model).padded_tokens, tabs.savings(model).trained_tokens
        (12, 10)
    """
    reason = _why_left_alone(encoders_in(model))
    found = [each.savings for each in binding.states_in(model)]
    if not found and not reason:
        raise InputError(f"this {type(model).__name__} has not been sped up: call tabs.speed_up(model) first")
    found += [Savings(not_saved=(f"Nothing is saved, since {reason}.",))] if reason else []
    counted = "calls", "selecting_calls", "padded_tokens", "trained_tokens"
    totals: dict[str, Any] = {name: sum(getattr(each, name) for each in found) for name in counted}
    not_saved = tuple(dict.fromkeys(sentence for each in found for sentence in each.not_saved))
    return replace(max(found, key=lambda each: each.calls), **totals, not_saved=not_saved)


def _is_token_classifier(module: nn.Module) -> bool:
    """One of transformers' own. Their logits at a real token never depend on the encoder's output at the padding."""
    return reads_text(module) and any(kind.__name__.endswith("ForTokenClassification") for kind in type(module).__mro__)


def _why_left_alone(encoders: list[nn.Module]) -> str | None:
    if not encoders:
        return _NO_ENCODER
    return _WRAPPED if any(binding.is_wrapped(each) and not binding.is_bound(each) for each in encoders) else None


def _encoder_forward(own: Callable[..., Any], encoder: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return vars(encoder)[binding.STATE](encoder, args, kwargs, _head_call.get())


def _head_forward(own: Callable[..., Any], head: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Changes nothing, but tells the encoder who calls it. A script may also call it directly, and read its padding."""
    layers = [
        layer for child in head.children() if not hasattr(child, "base_model_prefix") for layer in child.modules()
    ]
    is_token_wise = all(
        type(layer).__module__.startswith(_TOKEN_WISE) and not isinstance(layer, nn.MultiheadAttention)
        for layer in layers
    )
    labels = (dict(zip(parameter_names(type(head).forward), args, strict=False)) | kwargs).get("labels")
    learns = any(each.requires_grad for layer in layers for each in layer.parameters(recurse=False))
    before = _head_call.set(HeadCall(labels, learns) if is_token_wise else None)
    try:
        return own(head, *args, **kwargs)
    finally:
        _head_call.reset(before)
