"""Models that were pickled whole, by `torch.save(model)`, name classes of tabs that no longer exist."""

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any


def pickled_modules() -> dict[str, ModuleType]:
    """Stand-ins for the modules that are gone. With them in `sys.modules`, such a file opens as a plain model."""
    contents: dict[str, dict[str, Any]] = {
        "tabs.integrations.speed_up": {"_QuickForward": _OwnForward, "_plain_replica": _plain_replica},
        "tabs.integrations.quick_encoder": {"QuickEncoder": _Forgotten, "__getattr__": _savings},
        "tabs.selection.in_batch": {"InBatchSelection": _Forgotten},
        "tabs.selection.tap": {"Tap": Tap},
        "tabs.models.packed": {"__path__": []},
        "tabs.models.packed.paths": {"PathChooser": _Forgotten},
    }
    modules = {name: ModuleType(name) for name in contents}
    for name, module in modules.items():
        vars(module).update(contents[name])
    return modules


def drop_old_speed_up(attributes: dict[str, Any]) -> None:
    """Removes what an earlier `speed_up` left among the attributes of an unpickled module."""
    if "_tabs_encoder" in attributes:
        del attributes["_tabs_encoder"], attributes["_replicate_for_data_parallel"]
        if isinstance(attributes.get("forward"), functools.partial):
            del attributes["forward"]


class Tap:
    """The hook that the first release's Selector put on a model's head. It now does nothing."""

    __module__ = "tabs.selection.tap"  # a model that is pickled again keeps the old name

    def __call__(self, *_: object) -> None:
        pass


class _Forgotten:
    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()


class _OwnForward:
    __wrapped__: Callable[..., Any]

    def __setstate__(self, state: dict[str, Any]) -> None:
        functools.update_wrapper(self, state["_own_forward"])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (self.__wrapped__,)


def _plain_replica(model: Any) -> Any:
    replica = type(model)._replicate_for_data_parallel(model)
    drop_old_speed_up(vars(replica))
    return replica


def _savings(name: str) -> Any:
    if name != "Savings":
        raise AttributeError(name)
    return importlib.import_module("tabs").Savings
