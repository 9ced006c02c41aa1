"""public.txt lists what programs may rely on. Lines may be added to it, but never changed or removed."""

import argparse
import inspect
from pathlib import Path

import pytest
from torch import nn

import tabs
from tabs.cli import build_parser
from tabs.inference.predictor import Predictor
from tabs.selection.epoch import EpochRecord
from tabs.training.result import Run


def parameters(name, function):
    yield name
    for at, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = at if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else parameter.kind.name.lower()
        default = getattr(parameter.default, "__name__", repr(parameter.default))
        yield f"{name} {place} {parameter.name}" + f"={default}" * (parameter.default is not parameter.empty)


def python_surface():
    returned = {"load()": Predictor, "train()": Run, "Selector.history[]": EpochRecord}
    for name, value in ({name: getattr(tabs, name) for name in dir(tabs)} | returned).items():
        is_made_for_users = value in (Run, tabs.Pipeline)
        yield from [f"tabs.{name}"] if is_made_for_users else parameters(f"tabs.{name}", value)
        if inspect.isclass(value) and name not in ("SelectiveTrainer", "SelectionCallback", "Pipeline"):  # overrides
            for member in sorted(set(dir(value)) - set(dir(nn.Module)) | {"state_dict", "load_state_dict"}):
                found = getattr(value, member, None)
                if member.startswith("_"):
                    continue
                if isinstance(found, property):
                    yield f"tabs.{name}.{member}"
                elif inspect.isfunction(found) and found.__module__.startswith("tabs"):
                    yield from parameters(f"tabs.{name}.{member}", found)


def command_surface():
    (commands,) = (action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        for action in parser._actions:
            for flag in action.option_strings or [action.dest.upper()]:
                yield from (f"tabs {name} {flag} {choice}".strip() for choice in action.choices or [""])


def test_the_public_names_and_flags_are_those_listed():
    pytest.importorskip("lightning")
    listed = set(Path(__file__).with_name("public.txt").read_text().splitlines())
    found = {*python_surface(), *command_surface()}
    assert sorted(listed - found) == [], "programs rely on these"
    assert sorted(found - listed) == [], "add these to public.txt, or make them private"
