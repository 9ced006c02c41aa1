"""python -m tests.reference: writes docs/api.md from the docstrings, and docs/flags.md from the parser."""

import argparse
import inspect
import re
import textwrap
from pathlib import Path

import tabs
from tabs.cli import build_parser
from tabs.inference.predictor import Predictor
from tabs.training.api import Run

PAGE = Path(__file__).parents[1] / "docs/api.md"
FLAGS_PAGE = PAGE.with_name("flags.md")
RETURNED = {"Predictor": Predictor, "Run": Run}
OPENING = """# Reference

Made from the docstrings by `python -m tests.reference`. Bad input raises a `ValueError`, usually a
`tabs.InputError`, and an unknown keyword a `TypeError`. Warnings and progress go to the logger `tabs`.
"""
FLAGS_OPENING = """# Flags

Every flag of every command, as `--help` gives it. [commands.md](commands.md) shows how the commands are used. In
Python, `--batch-size 8` is `batch_size=8`, and `--no-crop` is `crop=False`. Made by `python -m tests.reference`.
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


def flag_rows():
    """For each row of the table, the commands that have it."""
    (commands,) = build_parser()._subparsers._group_actions
    found = {}
    for name, parser in commands.choices.items():
        for action in parser._actions:
            if action.option_strings and action.dest != "help":
                value = argparse.HelpFormatter("")._format_args(action, action.dest.upper()) * (action.nargs != 0)
                shown = f"{', '.join(action.option_strings)} {value}".strip()
                found.setdefault((shown, action.help and action.help % vars(action)), []).append(name)
    return found


def flags_page():
    sections = {}
    for (shown, meaning), commands in flag_rows().items():
        row = " | ".join(cell.replace("|", "\\|") for cell in (f"`{shown}`", meaning))
        sections.setdefault(", ".join(commands), []).append(f"| {row} |")
    tables = (
        "\n".join([f"## {title}\n", "| Flag | Meaning |", "| --- | --- |", *rows]) for title, rows in sections.items()
    )
    return "\n\n".join([FLAGS_OPENING.strip(), *tables]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    FLAGS_PAGE.write_text(flags_page(), encoding="utf-8")
