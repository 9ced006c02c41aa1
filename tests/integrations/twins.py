"""A plain model and its sped-up twin, and padded batches for both."""

import copy

import torch

import tabs
from tests import samples

_SIZES = {
    "albert": {"embedding_size": 16},
    "llama": {"num_key_value_heads": 1},
    "qwen3": {"num_key_value_heads": 1, "head_dim": 16},
    "mistral": {"num_key_value_heads": 2, "sliding_window": 5},
    "modernbert": {"local_attention": 8},
    "deberta-v2": {"relative_attention": True, "position_biased_input": False, "pos_att_type": ["p2c", "c2p"]},
}


def plain_model(family="bert", **options):
    """Without dropout, and with weights large enough that a token's neighbours matter."""
    model = samples.small_transformer(
        family, **{"layers": 2, "initializer_range": 0.2} | _SIZES.get(family, {}) | options
    )
    for module in model.modules():
        for name in ("p", "attention_dropout"):
            if isinstance(getattr(module, name, None), float):
                setattr(module, name, 0.0)
    return model.train()


def twins(family="bert", select="none", **options):
    model = plain_model(family, **options)
    return model, tabs.speed_up(copy.deepcopy(model), select=select)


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
