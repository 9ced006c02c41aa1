"""The public corpora that the benchmarks train on. They are not part of the project."""

import random
from dataclasses import replace
from pathlib import Path

import tabs
from tabs.data.corpus import Sentence

_CONLL = ("conll2003/train.txt", "conll2003/dev.txt", "conll2003/test.txt")
_FILES = {
    "conll": _CONLL,
    "misc": _CONLL,
    "wnut": ("wnut17/wnut17train.conll", "wnut17/emerging.dev.conll", "wnut17/emerging.test.annotated"),
    "penn": tuple(f"ud_ewt/en_ewt-ud-{part}.conllu" for part in ("train", "dev", "test")),
}


def splits(task: str, folder: Path, sentences: int | None = None, parts: int = 3) -> list[list[Sentence]]:
    """The first `parts` of train, dev and test. `sentences` takes a sample of the training set."""
    column = "xpos" if task == "penn" else None
    found = [list(tabs.read(folder / name, tag_column=column)) for name in _FILES[task][:parts]]
    if task == "misc":
        found = [[_with_one_type(sentence, "MISC") for sentence in part] for part in found]
    return [random.Random(0).sample(found[0], sentences) if sentences else found[0], *found[1:]]


def _with_one_type(sentence: Sentence, kind: str) -> Sentence:
    return replace(sentence, tags=[tag if tag[2:] == kind else "O" for tag in sentence.tags], written_tags=None)
