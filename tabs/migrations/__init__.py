"""Reads what earlier releases stored. Code that exists only for their files belongs in this package.

This module has the small formats, and imports nothing of tabs. `pickles` has whole pickled models. `splits` and
`checkpoints` let an unfinished run go on; they build on the data and the models, and only training imports them.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any

# How models that name no splitting read text: no word is split into parts, and a mail address is several words.
CUT_ADDRESSES = "cut-addresses"
# Values of "ended_by" in metrics.json that no run gets today.
ENDINGS = {"loss": "the training loss had levelled off", "sentences": "it had trained on enough sentences"}

_UNRECORDED = {"fit_head": False, "beta2": 0.999, "keep_best": False, "patience": None, "freeze": 0, "lora": None}
_RETIRED = ("keeps_tags", "tidies", "gated")
_MODEL_FILE = re.compile(
    r"(model[\w-]*|head|history|margins|teacher)\.safetensors(\.index\.json)?|merges\.txt|vocab\.(txt|json)"
    r"|(config|bilstm|tokenizer|tokenizer_config|special_tokens_map|added_tokens)\.json"
    r"|(spm|spiece|sentencepiece\.bpe|tokenizer)\.model|chat_template\.jinja|README\.md"
)
_UNEDITED_CARD = re.compile(
    rb"---\npipeline_tag: .*\n.*\n---\n\n# A token classifier trained with tabs\n\n"
    rb"(- (student:|data:|selection:|tags:|dev|test) .*\n)+"
    rb"\n```python\nimport tabs\n\ntabs\.load\(FOLDER\).*\n```\n(\nIt also opens in transformers: .*\n)?"
)


def settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored run's settings, with the values that its release used for those that it did not record."""
    if "splitting" in stored:
        return dict(stored)
    implied = {"splitting": CUT_ADDRESSES, "cut": False, "new_classifier": not stored.get("keeps_tags")}
    return _UNRECORDED | implied | {name: value for name, value in stored.items() if name not in _RETIRED}


def selector(state: dict[str, Any]) -> dict[str, Any]:
    """A selector's state of version 1 or 2. The epoch under way keeps its sentences."""
    if state.get("format_version") not in (1, 2):
        return state
    state = state | {"encoders": [], "ended": False, "last_share": 1.0}
    if "passed" in state:  # it had planned only half of its first epoch, and now trains on the whole
        state |= {"record": state["record"] | {"sentences": int(state["chosen"].sum())}}
    tables = dict(state["policy"])
    if (verdicts := tables.pop("verdicts", None)) is not None:
        tables["settled"] = verdicts == 0
    return state | {"policy": tables}


def bilstm_config(config: dict[str, Any], word_hash: Callable[[str], str]) -> dict[str, Any]:
    """Version 1 listed the words themselves. They keep their order, and so their ids."""
    if config["format_version"] > 1:
        return config
    vocabulary = dict(config["vocabulary"])
    vocabulary["word_hashes"] = list(map(word_hash, vocabulary.pop("words")))
    return config | {"vocabulary": vocabulary}


def record(stored: dict[str, Any]) -> dict[str, Any]:
    """The content of a history file or a margins file. Version 1 did not say which model it belongs to."""
    return {"model": {}, "is_complete": True} | stored


def record_in_model(model: Path, name: str) -> Path | None:
    """The history and the margins once lay inside the model's folder. Today they lie beside it."""
    return model / name if (model / name).is_file() else None


def held_its_margins(model: Path, listed: Collection[str] = ()) -> bool:
    """Whether such a release wrote the model. `listed` are the files in its contents.json, which may have moved."""
    return "margins.safetensors" in listed or (model / "margins.safetensors").exists()


def earlier_taggings(tags: Sequence[str]) -> Iterator[list[str]]:
    """These tags, and what they would have been before one or two entity types were added to the corpus.

    A run without a history file names its sentences only in its margins, by a hash of their words and their tags.
    """
    types = {tag[2:] for tag in tags if tag.startswith("B-")}
    for count in range(3):
        for added in combinations(types, count):
            yield ["O" if tag[2:] in added else tag for tag in tags]


def head_without_contents(model: Path) -> str | None:
    """The kind of head of a model that has no contents.json, by its card or by its run's metrics."""
    with suppress(OSError, ValueError, TypeError):
        card = (model / "README.md").read_text(encoding="utf-8")
        return re.search(r"^- student: .*, with the (\w+) head$", card, re.MULTILINE)[1]  # type: ignore[index]
    with suppress(OSError, ValueError, TypeError, KeyError):
        return json.loads((model.parent / "metrics.json").read_bytes())["settings"]["head"]
    return None


def is_model_file(path: Path) -> bool:
    """Whether tabs wrote a file of this name into the models that have no contents.json."""
    return _MODEL_FILE.fullmatch(path.name) is not None


def is_unedited(path: Path) -> bool:
    """Such a model has no checksums, so an edit can be noticed only in its card."""
    return path.name != "README.md" or _UNEDITED_CARD.fullmatch(path.read_bytes()) is not None
