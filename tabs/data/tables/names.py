"""What the name of a column or a field says about it."""

import re
from collections.abc import Mapping
from typing import Any

_TEXTS = "text data content sentence document full_text body utterance source_text textcontent"
_WORDS = re.compile(r"(word|token|form|text|sentence)s?|tokeni[sz]ed_(text|words)|orth|sents")
_TAGS = re.compile(
    r"((ner|pos|chunk|bio|iob|entity|gold|ne|word|token|slot)_?)?(tag|label)s?"
    r"|ner|[ux]?pos|chunks?|(named_)?entit(y|ies)|bio|iob|slots|gold|ne_coarse_lit"
)
_PREDICTIONS = re.compile(r"(^y?|[._])(pred(s|tags?|labels?)?|(predict|suggest|guess)[a-z]*)(?![a-z])|^y_?hat$")
_GOLD = re.compile(r"(^y?|[._])(gold(en)?|true|(ground)?truth|ref(erence)?|actual|expected)(tag|label)?s?(?![a-z])")


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def last_name(path: str) -> str:
    return plain_name(path).rpartition(".")[2]


def names_words(name: str) -> bool:
    return _WORDS.fullmatch(last_name(name)) is not None


def names_tags(name: str) -> bool:
    return _TAGS.fullmatch(last_name(name)) is not None


def names_predictions(name: str) -> bool:
    return _PREDICTIONS.search(plain_name(name)) is not None


def names_gold(name: str) -> bool:
    return _GOLD.search(plain_name(name)) is not None and not names_predictions(name)


def text_field(fields: Mapping[str, Any], asked: str | None = None) -> str | None:
    texts = [key for key, value in fields.items() if isinstance(value, str)]
    names = (plain_name(asked or "text"), *_TEXTS.split())
    named = (key for name in names for key in texts if plain_name(key) == name or last_name(key) in (name, f"{name}s"))
    return next(named, None) or next(filter(names_words, texts), None)


def only_predictions(name: str) -> str:
    return f"{name} holds a model's predictions, not people's labels; to use them, pass --tag-column {name}"
