"""Brings the checkpoint of an earlier release to today's format."""

import math
from collections.abc import Sequence
from typing import Any

from tabs import migrations
from tabs.data.corpus import Sentence
from tabs.models.bilstm import read_config, word_counts
from tabs.models.settings import BILSTM
from tabs.models.tagger import Tagger, model_folder

_WORD_VECTORS = "student.words.weight"  # of a BiLSTM
_RESERVED_ROWS = 3  # its first rows stand for no word


def upgraded(state: dict[str, Any], tagger: Tagger, sentences: Sequence[Sentence], start: str) -> dict[str, Any]:
    """Keeps the weights, the optimizer's state, the position, the history and the scores.

    `tagger` and `sentences` are the run's as it is set up today, and `start` is the model that it began with.
    """
    version = state["format_version"]
    if version < 4:
        state = _as_version_4(state, len(sentences))
    if version < 5:
        processes = [own | {"encoder": _new_encoder(own)} for own in state["processes"]]
        state = state | {"processes": processes, "selector": migrations.selector(state["selector"])}
        if _WORD_VECTORS in state["weights"]:
            state = _with_words_by_hash(state, _word_order(version, tagger.student, sentences, start))
    return state


def _new_encoder(process: dict[str, Any]) -> dict[str, Any]:
    """Before version 5, tokens were selected in another way. Only the count of such steps is still of use."""
    selecting_steps = process.get("in_batch", {}).get("selecting_steps", 0)
    return {"padding": "unknown", "rounding": {}, "savings": {"selecting_calls": selecting_steps}}


def _as_version_4(state: dict[str, Any], sentences: int) -> dict[str, Any]:
    stored, selector = state["settings"], state["selector"]
    if selector["policy"].get("is_gated"):
        within = state["gate"]["within"]
    else:
        batches = math.ceil(int(selector["chosen"].sum()) / stored["batch_size"] / len(state["processes"]))
        within = selector["record"]["steps"] / max(1, batches)
    state = state | {"within": within, "best": state.get("best", {})}
    if stored["select"] == "auto" or selector["identity"]["sentences"] != sentences:
        state = _on_every_sentence(state, sentences)
    return state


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
    return state | {"selector": selector}


def _word_order(version: int, bilstm: Any, sentences: Sequence[Sentence], start: str) -> list[str]:
    """The words' hashes in the order of the BiLSTM's stored rows, where the words that occur once came last."""
    counts = word_counts([sentence.tokens for sentence in sentences], bilstm.settings)
    words, common = [word for word, _ in counts.most_common()], sum(count > 1 for count in counts.values())
    if start != BILSTM:
        vocabulary = read_config(model_folder(start))["vocabulary"]
        known = vocabulary["word_hashes"]
        return list(dict.fromkeys(known[: vocabulary.get("common")] + words[:common] + known + words))
    return words if version < 4 else sorted(words[:common]) + sorted(words[common:])


def _with_words_by_hash(state: dict[str, Any], hashes: list[str]) -> dict[str, Any]:
    """Sorts the rows of the word vectors by the words' hashes. `hashes` is their stored order."""
    name, order = _WORD_VECTORS, sorted(range(len(hashes)), key=hashes.__getitem__)
    rows = [*range(_RESERVED_ROWS), *(_RESERVED_ROWS + at for at in order)]
    if len(rows) != len(state["weights"][name]):  # the starting model has changed, which restoring will say
        return state

    def moved(tensors: dict[str, Any], *names: str) -> dict[str, Any]:
        return tensors | {key: tensors[key][rows] for key in names if key in tensors}

    moments = {key: moved(own, "exp_avg", "exp_avg_sq") for key, own in state["moments"].items() if key == name}
    best = state["best"] and state["best"] | {"weights": moved(state["best"]["weights"], name)}
    return state | {"weights": moved(state["weights"], name), "moments": state["moments"] | moments, "best": best}
