"""What earlier releases stored, in today's terms. Pure functions of plain values; no other module knows old formats."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

CUT_ADDRESSES = "cut-addresses"  # how their models split words: not into parts, and a mail address into several
FEW_ITEMS = 20  # they cut a smaller corpus into sentences before they held some out

_LETTER = r"[[\p{L}\p{N}_[\p{M}&&[\u0300-\uffff]]]--[\u3040-\u30ff\u3400-\u9fff]]"
FIRST_WORDS = (  # the pattern of a word in version 1
    r"(?V1)https?://\S*[\p{L}\p{N}_/]|(?:[A-Za-z]\.){2,}|\d+(?:[.,:/]\d+)+|['\u2019]s\b"
    rf"|{_LETTER}+(?:(?:-|['\u2019](?!s\b)){_LETTER}+)*|\.\.\.|[^\s\x1c-\x1f][\p{{M}}&&[\u0300-\uffff]]*"
)
_UNRECORDED = {"fit_head": False, "beta2": 0.999, "keep_best": False, "patience": None, "freeze": 0, "lora": None}
_RETIRED = ("keeps_tags", "tidies", "gated")


def settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Of a run, finished or not."""
    if "splitting" in stored:
        return dict(stored)
    implied = {"splitting": CUT_ADDRESSES, "cut": False, "new_classifier": not stored.get("keeps_tags")}
    return _UNRECORDED | implied | {name: value for name, value in stored.items() if name not in _RETIRED}


def held_out_rows(total: int, seed: int) -> set[int]:
    """They held out any tenth of the items."""
    return set(random.Random(seed).sample(range(total), max(1, round(0.1 * total))))


def checkpoint(state: dict[str, Any], sentences: int, ids_by_frequency: Callable[[], list[int]]) -> dict[str, Any]:
    """Weights, optimizer state, position, history and scores stay. `sentences` is how many the run has today."""
    if state["format_version"] >= 4:
        return state
    stored, selector = state["settings"], state["selector"]
    if selector["policy"].get("is_gated"):
        within = state["gate"]["within"]
    else:
        batches = math.ceil(int(selector["chosen"].sum()) / stored["batch_size"] / len(state["processes"]))
        within = selector["record"]["steps"] / max(1, batches)
    state = state | {"within": within, "last_epoch": math.inf, "best": state.get("best", {})}
    state["processes"] = [own | {"in_batch": {}} for own in state["processes"]]
    if stored["select"] == "auto" or selector["identity"]["sentences"] != sentences:
        state = _on_every_sentence(state, sentences)
    return _with_words_by_hash(state, ids_by_frequency()) if stored["model"] == "bilstm" else state


def _on_every_sentence(state: dict[str, Any], sentences: int) -> dict[str, Any]:
    """Forgets which sentences were dropped or cropped. The paper's teacher is kept."""
    selector = state["selector"]
    goes_on = selector["record"]["sentences"] > 0
    reasons = {"unsure": 0, "disagreeing": 0, "revisited": 0}
    selector = selector | {
        "identity": selector["identity"] | {"sentences": sentences},
        "record": selector["record"] | reasons | {"sentences": sentences * goes_on},
        "chosen": selector["chosen"].new_full((sentences,), goes_on),
        "policy": {name: table for name, table in selector["policy"].items() if name.startswith(("mu", "rho"))},
    }
    return state | {"selector": selector, "processes": [own | {"crops": None} for own in state["processes"]]}


def _with_words_by_hash(state: dict[str, Any], ids: list[int]) -> dict[str, Any]:
    """A new BiLSTM numbered its words by frequency. `ids` are today's numbers, in that order."""
    name, rows = "student.words.weight", sorted(range(len(ids)), key=ids.__getitem__)

    def moved(tensors: dict[str, Any], *names: str) -> dict[str, Any]:
        return tensors | {key: tensors[key][rows] for key in names if key in tensors}

    moments = {key: moved(own, "exp_avg", "exp_avg_sq") for key, own in state["moments"].items() if key == name}
    best = state["best"] and state["best"] | {"weights": moved(state["best"]["weights"], name)}
    return state | {"weights": moved(state["weights"], name), "moments": state["moments"] | moments, "best": best}


def selector(state: dict[str, Any]) -> dict[str, Any]:
    """One with a gate had planned half of its first epoch. It goes on from the same row, to the end of the whole."""
    if "passed" not in state:
        return state
    return state | {"record": state["record"] | {"sentences": int(state["chosen"].sum())}}


def bilstm_config(config: dict[str, Any], word_hash: Callable[[str], str]) -> dict[str, Any]:
    """Version 1 listed the words themselves. They keep their order, and so their ids."""
    if config["format_version"] > 1:
        return config
    vocabulary = dict(config["vocabulary"])
    vocabulary["word_hashes"] = list(map(word_hash, vocabulary.pop("words")))
    return config | {"vocabulary": vocabulary}


def earlier_taggings(tags: Sequence[str]) -> Iterator[list[str]]:
    """These tags, and what they were before one or two entity types were added.

    A model without a history names its sentences only in its margins, by their words together with their tags.
    """
    types = {tag[2:] for tag in tags if tag.startswith("B-")}
    for count in range(3):
        for added in combinations(types, count):
            yield ["O" if tag[2:] in added else tag for tag in tags]
