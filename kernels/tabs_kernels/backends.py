"""Chooses among an operation's back ends, and says why one cannot run."""

import functools
import importlib
import warnings
from typing import Any, NamedTuple

import torch

# Each operation has these modules, with a function `obstacle(problem)` that says why it cannot take a problem.
MODULES = {"reference": "reference", "torch": "plain_torch", "cpu": "cpu", "triton": "triton_launch"}
_FASTEST = {"cpu": "cpu", "cuda": "triton"}


class Comparison(NamedTuple):
    """What holding a back end to the reference found."""

    tokens: int
    near_ties: int  # tokens whose results were allowed to differ
    faults: list[str]


def check_name(name: str) -> None:
    if name != "auto" and name not in MODULES:
        raise ValueError(f"backend must be one of auto, {', '.join(MODULES)}; got {name!r}")


class Backends:
    def __init__(self, package: str) -> None:
        self._package = package
        self._loaded: dict[str, Any] = {}

    def load(self, name: str) -> Any:
        """The back end's module, or why it is missing. Imported on first use, so that few have to load Triton."""
        if name not in self._loaded:
            try:
                self._loaded[name] = importlib.import_module(f"{self._package}.{MODULES[name]}")
            except ImportError as error:
                advice = "; install tabs with its triton extra" if error.name == "triton" else ""
                self._loaded[name] = f"{error}{advice}"
        return self._loaded[name]

    def resolve(self, name: str, device: torch.device, problem: object) -> str:
        """The name of the back end that will run."""
        wanted = _FASTEST.get(device.type, "torch") if name == "auto" else name
        module = self.load(wanted)
        reason = module if isinstance(module, str) else module.obstacle(problem)
        if reason is None:
            return wanted
        if name != "auto":
            raise RuntimeError(f"the {name} back end cannot run: {reason}")
        warn_once(f"tabs: using the slower torch back end, since the {wanted} back end cannot run: {reason}")
        return "torch"


@functools.cache
def warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=5)
