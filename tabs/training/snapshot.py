"""Everything that a run has become, between two steps. With several processes, call these in all of them."""

from typing import Any

import torch

from tabs.errors import InputError
from tabs.training.loop import Training


def capture(training: Training) -> dict[str, Any]:
    device = training.tagger.device
    own = {
        "random": torch.get_rng_state(),
        "device_random": None if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device),
        "margins": training.margins.state_dict(),
        "crops": training.crops.state_dict(),
        "totals": training.totals.cpu(),
    }
    moments = training.optimizer.state
    return {
        "settings": training.description,
        "weights": training.tagger.state_dict(),
        "moments": {name: moments[value] for name, value in training.tagger.named_parameters() if value in moments},
        "learning_rates": [group["lr"] for group in training.optimizer.param_groups],
        "selector": training.selector.state_dict(),
        "epochs": training.epochs,
        "processes": training.world.gather(own),
    }


def restore(training: Training, state: dict[str, Any]) -> None:
    # Before the selector, which forms the epoch's batches from the crops' lengths. It refuses other processes' state.
    own = state["processes"][training.world.rank % len(state["processes"])]
    training.crops.load_state_dict(own["crops"])
    training.selector.load_state_dict(state["selector"])
    try:
        training.tagger.load_state_dict(state["weights"])
    except RuntimeError as error:
        cause = str(error).splitlines()[-1].strip()
        raise InputError(f"the model {training.description['model']!r} has changed since: {cause}") from error
    device = training.tagger.device
    for name, moments in state["moments"].items():
        parameter = training.tagger.get_parameter(name)
        training.optimizer.state[parameter] = {key: value.to(device) for key, value in moments.items()}
    for group, rate in zip(training.optimizer.param_groups, state["learning_rates"], strict=True):
        group["lr"] = rate
    if training.schedule is not None:
        training.schedule.last_epoch = sum(record.steps for record in training.selector.history)
    training.epochs = state["epochs"]
    training.margins.load_state_dict(own["margins"])
    training.totals.copy_(own["totals"])
    torch.set_rng_state(own["random"])
    if own["device_random"] is not None and device.type != "cpu":
        torch.get_device_module(device).set_rng_state(own["device_random"], device)
