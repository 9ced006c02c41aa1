"""Checks keyword arguments, and fills dataclasses of settings with them. A keyword has the name of its flag."""

import difflib
import math
import numbers
import os
from collections.abc import Collection, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar, get_args

from tabs.errors import InputError

Settings = TypeVar("Settings")
_KINDS = {int: "a whole number", float: "a number", str: "text", bool: "True or False"}


def names(*kinds: Any) -> list[str]:
    """The fields of these dataclasses, and of the dataclasses nested in them."""
    parts = (field for kind in kinds for field in fields(kind))
    return [name for field in parts for name in (names(field.type) if is_dataclass(field.type) else [field.name])]


def given(keywords: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """The keywords that are not None. An unknown one raises TypeError."""
    found = {}
    for name, value in keywords.items():
        if name not in known:
            close = difflib.get_close_matches(name.removeprefix("no_"), known, 1)
            raise TypeError(f"unexpected keyword {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
        if value is not None:
            found[name] = value
    return found


def filled(kind: type[Settings], keywords: Mapping[str, Any]) -> Settings:
    """An instance of the dataclass `kind`. A field without a keyword keeps its default."""
    values: dict[str, Any] = {}
    for field in fields(kind):  # type: ignore[arg-type]
        if is_dataclass(field.type):
            values[field.name] = filled(field.type, keywords)  # type: ignore[arg-type]
        elif keywords.get(field.name) is not None:
            values[field.name] = _typed(field.name, keywords[field.name], next(iter(get_args(field.type)), field.type))
    return kind(**values)


def flattened(*settings: Any) -> dict[str, Any]:
    """The reverse of `filled`: the fields of these dataclasses, and then those of the ones nested in them."""
    values = {name: value for part in settings for name, value in vars(part).items()}
    nested = [values.pop(name) for name in list(values) if is_dataclass(values[name])]
    return values | flattened(*nested) if nested else values


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


def check_range(name: str, value: float | None, least: float, most: float = math.inf) -> None:
    if value is not None and value < least:
        raise InputError(f"{name} must be at least {least}, got {value}")
    if value is not None and value > most:
        raise InputError(f"{name} must be at most {most:,}, got {value}")


def seconds(time: str) -> float:
    import pytimeparse2

    found = pytimeparse2.parse(time)
    if not isinstance(found, int | float) or not 0 <= found < math.inf:
        raise InputError(f"{time!r:.60} is not a time such as 90s, 10m or 1.5h")
    return float(found)


def _typed(name: str, value: Any, kind: Any) -> Any:
    """Checks the value's type, and returns it as a plain Python value, which JSON can hold."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if is_number and kind in (int, float) and isinstance(value, numbers.Integral):
        if abs(int(value)) >= 2**63:
            raise InputError(f"{name} must be below 2**63")
        return int(value)
    if is_number and kind is float:
        return float(value)
    if kind is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    if kind in (str, bool) and isinstance(value, kind):
        return value
    raise InputError(f"{name} must be {_KINDS[kind]}, got {value!r:.60}")
