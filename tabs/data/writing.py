"""Sentences as JSON Lines or CoNLL columns."""

import json
from collections.abc import Callable
from typing import Any

from tabs.errors import InputError


def _json_line(record: dict[str, Any]) -> str:
    return json.dumps(record, ensure_ascii=False) + "\n"


def _conll_block(record: dict[str, Any]) -> str:
    rows = list(zip(record["tokens"], record["tags"], strict=True))
    for token, tag in rows:
        if set(token + tag) & set("\t\r\n") or token.startswith("-DOCSTART-") or token != (token.strip(" ") or " "):
            raise InputError(f"the word {token!r} cannot be written in CoNLL columns; use --to jsonl")
    return "".join(f"{token}\t{tag}\n" for token, tag in rows) + "\n"


WRITERS: dict[str, Callable[[dict[str, Any]], str]] = {"jsonl": _json_line, "conll": _conll_block}
