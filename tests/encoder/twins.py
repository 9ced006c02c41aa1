"""A plain model and its sped-up twin, and padded batches for both."""

import copy

import pytest
import torch
import transformers

import tabs
from tests import samples

IS_VERSION_4 = transformers.__version__ < "5"
needs_version_5 = pytest.mark.skipif(IS_VERSION_4, reason="transformers 4 cannot run this family so")
PACKED_FAMILIES = [pytest.param(family, marks=needs_version_5) for family in ("distilbert", "modernbert")]
_SIZES = {
    "albert": {"embedding_size": 16},
    "mobilebert": {"embedding_size": 16, "intra_bottleneck_size": 16, "true_hidden_size": 16, "initializer_range": 0.1},
    "t5": {"d_kv": 16, "d_ff": 32},
    "llama": {"num_key_value_heads": 1},
    "qwen3": {"num_key_value_heads": 1, "head_dim": 16},
    "mistral": {"num_key_value_heads": 2, "sliding_window": 5},
    "modernbert": {"local_attention": 8},
    "deberta-v2": {"relative_attention": True, "position_biased_input": False, "pos_att_type": ["p2c", "c2p"]},
    "deberta": {"relative_attention": True, "position_biased_input": False, "pos_att_type": ["p2c", "c2p"]},
}


def plain_model(family="bert", **options):
    """Without dropout, and with weights large enough that a token's neighbours matter."""
    model = samples.small_transformer(
        family, **{"layers": 2, "initializer_range": 0.2} | _SIZES.get(family, {}) | options
    )
    for module in model.modules():
        for name, value in vars(module).items():
            if isinstance(value, float) and (name == "p" or "dropout" in name):
                setattr(module, name, 0.0)
    return model.train()


def twins(family="bert", select="none", **options):
    model = plain_model(family, **options)
    return model, tabs.speed_up(copy.deepcopy(model), select=select)


def settled_twins(family="bert", select="none", device="cpu", **options):
    """After a first step, whose gradient has shown that the padding is not read."""
    plain, quick = (model.to(device) for model in twins(family, select, **options))
    outcome(quick, batch(device=device))
    return plain, quick


def assert_path(model, path):
    """Under transformers 4, most families of the packed path take a later one."""
    assert tabs.savings(model).path in (
        ("packed", "grouped", "padded") if IS_VERSION_4 and path == "packed" else [path]
    )


def assert_alike(plain, quick, given):
    torch.testing.assert_close(outcome(quick, given), outcome(plain, given), rtol=1e-4, atol=2e-5)


def batch(seed=0, lengths=(20, 3, 11, 7, 1, 12), side="right", types=False, device="cpu"):
    """A token's label follows from its id, and every third has none."""
    ids = torch.randint(4, 40, (len(lengths), max(lengths)), generator=torch.Generator().manual_seed(seed))
    columns = torch.arange(ids.shape[1])
    mask = (columns if side == "right" else columns.flip(0)) < torch.tensor(lengths)[:, None]
    made = {"input_ids": ids.where(mask, 1), "attention_mask": mask.long()}
    made |= {"token_type_ids": (columns % 2) * mask} if types else {}
    made["labels"] = (ids % 5).where(mask & (columns % 3 != 2), -100)
    return {name: part.to(device) for name, part in made.items()}


def outcome(model, given):
    """The logits of the real tokens, the loss, and every gradient."""
    model.zero_grad()
    output = model(**given)
    output.loss.backward()
    gradients = {name: part.grad for name, part in model.named_parameters()}
    return output.logits[given.get("attention_mask", given["input_ids"] + 1) != 0], output.loss, gradients


def flat(gradients):
    return torch.cat([part.flatten().float() for part in gradients.values() if part is not None])


def uneven_loss(model, given, reads_padding=False):
    """Outside the model. A few tokens carry most of it, as in a model that has learnt its task."""
    ids, mask = given["input_ids"], given["attention_mask"]
    places = torch.arange(ids.numel(), device=ids.device).view_as(ids)
    weights = torch.where(places % 7 == 0, 1.0, 0.03) * (1 if reads_padding else mask)
    logits = model(input_ids=ids, attention_mask=mask).logits
    return (torch.nn.functional.cross_entropy(logits.mT, ids % 5, reduction="none") * weights).sum()


def standard_errors_off(gradients, wanted):
    """About 1 if the mean of these, `[count, weights]`, is `wanted`."""
    return ((gradients.mean(dim=0) - wanted).norm() / (gradients.var(dim=0).sum() / len(gradients)).sqrt()).item()


def trained(model, steps=6, step=None):
    """The losses and the weights of a plain loop."""
    optimizer, losses = torch.optim.SGD([part for part in model.parameters() if part.requires_grad], 0.1), []
    for seed in range(steps):
        loss = step(batch(seed)) if step else model(**batch(seed)).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return losses, model.state_dict()
