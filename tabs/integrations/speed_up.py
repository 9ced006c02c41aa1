"""`tabs.speed_up`: puts a quicker encoder behind a token classifier's own `forward`."""

import inspect
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import CodeType
from typing import Any, TypeVar
from weakref import WeakSet

import torch
from torch import nn

from tabs.errors import InputError
from tabs.integrations.find_head import token_classifiers
from tabs.integrations.quick_encoder import QuickEncoder, Savings
from tabs.models.packed.views import with_encoder

Model = TypeVar("Model", bound=nn.Module)

_STATE = "_tabs_encoder"  # a plain attribute, so not in the state dict
_log = logging.getLogger("tabs")
_left_alone = WeakSet[nn.Module]()


def speed_up(model: Model, select: str = "auto") -> Model:
    """Makes a transformers token classifier train and evaluate faster, in place. Call it as before.

    It skips the padding, and in training computes the encoder's gradients only for the tokens that the teacher
    doubts, their neighbours, and a small, reweighted sample of the rest. Logits at padded places mean nothing. A model
    or a call that cannot be sped up runs as it did, and the log says why, once.

    Args:
        model: the token classifier, or a module that holds it, such as a peft model or a LightningModule.
        select: "auto" selects inside each training batch while that saves work. "none" only skips the padding, which
            gives the plain model's logits, loss and gradients.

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
    classifiers = token_classifiers(model)
    if not classifiers:
        _leave(model, "it has no transformers encoder under a last layer named classifier or score")
    for classifier in classifiers:
        _patch(classifier, selects=select == "auto")
    return model


def savings(model: nn.Module) -> Savings:
    """What `tabs.speed_up` has saved so far, in this process's training calls.

    Args:
        model: what was given to `tabs.speed_up`, or a wrapper around it.

    Returns:
        A `tabs.Savings`, which prints as a sentence.

    Example:
        >>> import tabs, torch, transformers
        >>> sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 9}
        >>> model = tabs.speed_up(transformers.BertForTokenClassification(transformers.BertConfig(**sizes)))
        >>> input_ids = torch.tensor([[1, 2, 3], [4, 0, 0]])
        >>> model(input_ids, attention_mask=input_ids > 0).logits.sum().backward()
        >>> tabs.savings(model).padded_tokens, tabs.savings(model).trained_tokens
        (6, 4)
    """
    found = [vars(module)[_STATE].savings for module in token_classifiers(model) if _STATE in vars(module)]
    if not found:
        raise InputError(f"this {type(model).__name__} has not been sped up: call tabs.speed_up(model) first")
    return replace(max(found, key=lambda each: each.calls))


def is_sped_up(model: nn.Module) -> bool:
    return any(map(_is_patched, token_classifiers(model)))


def _is_patched(model: nn.Module) -> bool:
    function = getattr(model.forward, "__func__", model.forward)
    return isinstance(inspect.unwrap(function, stop=lambda each: isinstance(each, _QuickForward)), _QuickForward)


def _patch(model: Any, selects: bool) -> None:
    own = model.forward
    if _is_patched(model):
        vars(model)[_STATE].selects = selects
    elif hasattr(own, "__func__") and own.__self__ is model:
        vars(model)[_STATE] = QuickEncoder(selects)
        quick = _bound(_QuickForward(own.__func__), model)
        if "forward" in vars(model):  # Accelerate's mixed precision, which it takes off again by this name
            quick.__wrapped__ = own
        model.forward, model._replicate_for_data_parallel = quick, _bound(_plain_replica, model)
    else:
        _leave(model, "something else has replaced its forward; call tabs.speed_up before that")


class _QuickForward:
    def __init__(self, own_forward: Callable[..., Any]) -> None:
        self._own_forward = own_forward
        self._names = list(self.__signature__.parameters)[1:]

    @property
    def __signature__(self) -> inspect.Signature:
        """Trainer reads it. With `functools.wraps`, Accelerate would take this wrapper off along with its own."""
        return inspect.signature(self._own_forward)

    @property
    def __code__(self) -> CodeType:
        """torch.export reads it."""
        return self._own_forward.__code__

    def __call__(self, model: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or torch.jit.is_tracing():  # a graph would keep one batch's lengths
            return self._own_forward(model, *args, **kwargs)
        labels = (dict(zip(self._names, args, strict=False)) | kwargs).get("labels")
        view = with_encoder(model, partial(vars(model)[_STATE], model, labels))
        output = self._own_forward(view, *args, **kwargs)
        vars(model).update(vars(view), _modules=model._modules)  # a user's forward may have set attributes
        return output


def _bound(function: Callable[..., Any], model: nn.Module) -> Any:
    """A method that survives pickling. A real one would be looked up by its name, and come back as the class's."""
    method = partial(function, model)
    vars(method).update(__func__=function, __self__=model)
    return method


def _plain_replica(model: nn.Module) -> nn.Module:
    """DataParallel's copy would otherwise call the first GPU's model."""
    replica = type(model)._replicate_for_data_parallel(model)
    del replica.forward
    vars(model)[_STATE].warn_once(model, "DataParallel copies it in every step; start several GPUs with torchrun")
    return replica


def _leave(model: nn.Module, reason: str) -> None:
    if model not in _left_alone:
        _left_alone.add(model)
        _log.warning("speed_up leaves %s as it is, since %s", type(model).__name__, reason)
