"""python -m tests.reference: writes docs/api.md from the docstrings."""

import inspect
import re
import textwrap
from pathlib import Path

import tabs
from tabs.inference.predictor import Predictor
from tabs.training.result import Run

PAGE = Path(__file__).parents[1] / "docs/api.md"
RETURNED = {"Predictor": Predictor, "Run": Run}
OPENING = """# Reference

Made from the docstrings by `python -m tests.reference`. Bad input raises a `ValueError`, usually a
`tabs.InputError`, and an unknown keyword a `TypeError`. Warnings and progress go to the logger `tabs`.
"""


def public():
    return {f"tabs.{name}": getattr(tabs, name) for name in sorted(dir(tabs), key=str.lower)}


def signature(value):
    found = inspect.signature(value.__init__ if inspect.isclass(value) and value is not tabs.Votes else value)
    shown = [one.replace(annotation=one.empty) for one in found.parameters.values() if one.name != "self"]
    text = str(found.replace(parameters=shown, return_annotation=found.empty))
    return re.sub(r"<(?:built-in )?function (\w+).*?>", r"\1", text)


def prose(value):
    first, *sections = re.split(r"^(Args|Returns|Example):\n", inspect.getdoc(value), flags=re.M)
    parts = [first.strip()]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        body = textwrap.dedent(body).strip()
        if title == "Args":
            parts.append(re.sub(r"^(\*{0,2}\w[\w, *]*): ", r"- `\1`: ", body, flags=re.M).replace("\n    ", "\n  "))
        else:
            parts.append(f"**Returns.** {body}" if title == "Returns" else f"```pycon\n{body}\n```")
    return "\n\n".join(parts)


def members(kind):
    """Those that are ours, and no overrides of a library's own."""
    theirs = [base for base in kind.__mro__ if not base.__module__.startswith("tabs")]
    for name, member in inspect.getmembers(kind, lambda one: isinstance(one, property) or inspect.isroutine(one)):
        is_override = name != "forward" and any(hasattr(base, name) for base in theirs)
        function = member.fget if isinstance(member, property) else member
        if (
            not (name.startswith("_") or is_override)
            and function.__module__.startswith("tabs")
            and inspect.getdoc(member)
        ):
            yield f"### `{name}{'' if isinstance(member, property) else signature(member)}`\n\n{prose(member)}"


def page():
    parts = [OPENING.strip()]
    for name, value in (public() | RETURNED).items():
        is_called = name not in RETURNED and value is not tabs.Pipeline
        parts += [f"## {name}", *[f"`{name}{signature(value)}`" if is_called else ""] * is_called, prose(value)]
        parts += members(value) if inspect.isclass(value) else []
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
