"""`tabs.fit_head`: fits a script's new classifier to the frozen features, as `tabs train` does."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tabs.errors import InputError
from tabs.integrations.find_head import trained_copy
from tabs.integrations.scan import on_device, untouched
from tabs.models.student import CLASSIFIER_NAMES
from tabs.selection.distributed import World
from tabs.selection.linear_fit import FITTED_WORDS, fit_linear, set_weights
from tabs_kernels.tensors import PLAIN_TYPES, is_freed

_HELD_OUT = 5  # one word in this many is held out, to judge a trial fit
# A refit forgets the tags that its sample lacks, so it must be clearly better: its loss at most this share.
_CLEARLY_BETTER = 0.75


def fit_head(model: nn.Module, batches: Iterable[Mapping[str, Any]]) -> bool:
    """Fits the model's last layer to the features of about 4,000 labelled words. On small data that gains several F1.

    A head that is about as good already is kept, so a resumed or warm-started script can call this too. Nothing else
    changes, torch's random stream included. With several processes, call it in all of them, before sharding the model.

    Args:
        model: a transformers token classifier, or a module that holds one.
        batches: any iterable of the dictionaries that the model takes, with `labels`. Only the first few are read, so
            they should be shuffled, and an iterator that cannot restart loses them.

    Returns:
        Whether the head was replaced.

    Example:
        >>> import tabs, torch, transformers
        >>> sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 9}
        >>> model = transformers.BertForTokenClassification(transformers.BertConfig(**sizes))
        >>> input_ids = torch.randint(1, 3, (32, 8))
        >>> batches = [{"input_ids": input_ids, "labels": input_ids - 1}]
        >>> tabs.fit_head(model, batches), tabs.fit_head(model, batches)
        (True, False)
    """
    classifier, layer = _classifier_and_layer(model)
    world = World.current()
    features, labels = _labelled_features(classifier, layer, batches)
    with torch.autocast(features.device.type, enabled=False):
        is_replaced = bool(world.from_first(_refit_is_better(layer, features, labels)))
        if is_replaced:
            set_weights(layer, fit_linear(layer, features, labels), world)
    return is_replaced


def can_fit_head(model: nn.Module) -> bool:
    """Whether `fit_head` takes the model, and its last layer is one that trains."""
    try:
        return _classifier_and_layer(model)[1].weight.requires_grad
    except InputError:
        return False


def _classifier_and_layer(model: nn.Module) -> tuple[nn.Module, nn.Linear]:
    """Finds the one module in `model` that puts a last layer on a transformers encoder, and that layer."""
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    refusal, found = f"fit_head cannot fit this {type(model).__name__}", []
    for module in model.modules():
        layers = [trained_copy(module._modules[name]) for name in CLASSIFIER_NAMES if name in module._modules]
        if layers and sum(hasattr(type(child), "base_model_prefix") for child in module.children()) == 1:
            found.append((module, layers[0]))
    classifier, layer = found[0] if len(found) == 1 else (model, None)
    if not isinstance(layer, nn.Linear):
        raise InputError(
            f"{refusal}: it must hold one transformers encoder under a linear layer named classifier or score"
        )
    weight = layer.weight
    if type(weight) not in PLAIN_TYPES or weight.is_meta or weight.dim() != 2 or is_freed(weight):
        raise InputError(f"{refusal}: its weights are sharded or not loaded; call it before they are sharded")
    return classifier, layer


def _labelled_features(model: nn.Module, layer: nn.Linear, batches: Iterable[Any]) -> tuple[Tensor, Tensor]:
    seen: list[Tensor] = []
    features, labels = [], []
    with untouched(model), layer.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        for batch in batches:
            if not isinstance(batch, Mapping) or not isinstance(batch.get("labels"), Tensor):
                raise InputError(f'batches must give dictionaries with a tensor "labels", got {batch!r:.80}')
            inputs = on_device(batch, layer.weight.device)
            gold = inputs.pop("labels")
            model(**inputs)
            if gold.shape != seen[-1].shape[:-1]:
                raise InputError(f"labels has shape {list(gold.shape)}, not {list(seen[-1].shape[:-1])}: one a token")
            features.append(seen.pop()[gold >= 0].float())
            labels.append(gold[gold >= 0].long())
            if sum(map(len, labels)) >= FITTED_WORDS:
                break
    if not sum(map(len, labels)):
        raise InputError("batches holds no labelled token")
    if (highest := int(torch.cat(labels).max())) >= layer.out_features:
        raise InputError(f"labels holds {highest}, but the model has {layer.out_features} labels")
    return torch.cat(features), torch.cat(labels)


def _refit_is_better(layer: nn.Linear, features: Tensor, labels: Tensor) -> bool:
    """Compares the layer with a trial fit on the last words, which that fit does not see."""
    cut = len(labels) - len(labels) // _HELD_OUT
    if cut == len(labels):
        return False
    trial = fit_linear(layer, features[:cut], labels[:cut])
    current = [part.detach().float() for part in layer.parameters()]
    new, old = (functional.cross_entropy(functional.linear(features[cut:], *w), labels[cut:]) for w in (trial, current))
    return bool(new < _CLEARLY_BETTER * old)
