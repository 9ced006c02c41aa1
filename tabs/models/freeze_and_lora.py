"""Training only part of a student: frozen lower layers, and low-rank adapters through peft."""

from typing import Any

from torch import nn

from tabs.errors import InputError
from tabs.models.bilstm import BiLSTMStudent
from tabs.models.student import Student


def freeze_lowest(student: Student, count: int) -> None:
    """Freezes the embeddings and the lowest `count` layers."""
    layers = student.layer_stack()
    if count > len(layers):
        raise InputError(f"--freeze {count}, but the model has only {len(layers)} layers")
    first = next(layers.parameters())
    for parameter in student.parameters():
        if parameter is first:
            break
        parameter.requires_grad_(False)
    layers[:count].requires_grad_(False)
    for module in student.modules():  # embeddings of relative positions may be listed after the layers that they feed
        if isinstance(module, nn.Embedding):
            module.requires_grad_(False)
        if hasattr(module, "rel_embeddings") and isinstance(norm := getattr(module, "LayerNorm", None), nn.Module):
            norm.requires_grad_(False)


def add_lora(student: Student, rank: int) -> None:
    """An adapter beside each linear layer that is not frozen. Only they and the classifier learn."""
    if isinstance(student, BiLSTMStudent):
        raise InputError("--lora needs a transformers model, not a BiLSTM")
    try:
        import peft
    except ImportError as error:
        raise InputError("--lora needs peft: install tabs with its lora extra") from error
    model: Any = student.model
    in_encoder = set(model.base_model.modules())
    adapted = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear) and layer in in_encoder and layer.weight.requires_grad
    }
    if not adapted:
        raise InputError("--lora found no linear layer to adapt: all are frozen, or of another kind than nn.Linear")
    if rank > (width := student.classifier.in_features):
        raise InputError(f"--lora {rank} is more than the model's width, {width}")
    peft.inject_adapter_in_model(peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=list(adapted)), model)
    del model.peft_config
    for name, parameter in model.named_parameters():
        if not name.startswith(f"{model.base_model_prefix}."):
            parameter.requires_grad_(True)


def merge_lora(student: Student) -> None:
    """Adds the adapters into their layers, which leaves an ordinary model."""
    from peft.tuners.lora import LoraLayer

    for name, layer in list(student.named_modules()):
        if isinstance(layer, LoraLayer):
            layer.merge()
            student.set_submodule(name, layer.get_base_layer())
