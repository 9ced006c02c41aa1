"""Whole documents and raw text beside sentences of words, on a corpus with -DOCSTART- lines.

python -m bench.documents train|predict|pipeline --train F --dev F [--seeds N]
"""

import argparse
import json
import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import tabs
from bench.markdown import markdown_table
from bench.race import MINI
from bench.workloads import TINY_BERT, TRAINED_MODEL
from tabs.data import schemes
from tabs.data.corpus import Sentence
from tabs.data.text.words import located
from tabs.reports.comparison import Spread

Text = tuple[str, list[tuple[str, int, int]]]  # with its entities, in characters
JOINTS = {"documents, a sentence a line": "\n", "documents on one line": " "}


def texts(path: str, joint: str | None) -> list[Text]:
    """Without a joint, one for each sentence."""
    lines = Path(path).read_text(encoding="utf-8").split("\n")
    marks = [number for number, line in enumerate(lines, 1) if line.startswith("-DOCSTART-")]
    documents: dict[int, list[Sentence]] = {}
    for sentence in tabs.read(path):
        documents.setdefault(sum(mark < sentence.line for mark in marks) if joint else sentence.line, []).append(
            sentence
        )
    return [_joined(sentences, joint or "") for sentences in documents.values()]


def _joined(sentences: list[Sentence], joint: str) -> Text:
    whole, entities = "", []
    for sentence in sentences:
        (text, words), at = located(sentence), len(whole)
        entities += [(kind, at + words[a][0], at + words[b - 1][1]) for kind, a, b in schemes.spans(sentence.tags)]
        whole += text + joint
    return whole.rstrip(), entities


def write_tasks(path: Path, documents: list[Text]) -> Path:
    def task(text: str, entities: list[tuple[str, int, int]]) -> dict[str, Any]:
        values = [{"start": a, "end": b, "text": text[a:b], "labels": [kind]} for kind, a, b in entities]
        return {"data": {"text": text}, "annotations": [{"result": [{"type": "labels", "value": v} for v in values]}]}

    path.write_text(json.dumps([task(*document) for document in documents]))
    return path


def f1(tag: Callable[[list[str]], list[Any]], gold: list[Text]) -> str:
    """By characters, so that it does not matter how the words were found."""
    found = [result["entities"] if isinstance(result, dict) else result for result in tag([text for text, _ in gold])]
    ours = {(at, e.get("type") or e["entity_group"], e["start"], e["end"]) for at, es in enumerate(found) for e in es}
    right = {(at, *entity) for at, (_, entities) in enumerate(gold) for entity in entities}
    return f"{200 * len(ours & right) / (len(ours) + len(right)):.2f}"


def compare_training(given: argparse.Namespace, folder: Path) -> list[list[str]]:
    files: dict[str, list[Any]] = {"sentences": [given.train, given.dev]}
    for name, joint in JOINTS.items():
        stem = re.sub(r"\W", "", name)
        files[name] = [
            write_tasks(folder / f"{stem}{at}", texts(path, joint)) for at, path in enumerate(files["sentences"])
        ]
    runs: dict[str, list[Any]] = {name: [] for name in files}
    for seed in range(given.seeds):
        for name, (train, dev) in files.items():
            runs[name].append(tabs.train(train, dev, given.dev, model=TINY_BERT, seed=seed).metrics)
    rows = [["Trained on", "F1 on sentences", "F1 on the form that it was trained on"]]
    for name, made in runs.items():
        rows.append([name, *(f"{Spread.of([100 * m[split]['f1'] for m in made]):.2f}" for split in ("test", "dev"))])
    return rows


def compare_prediction(given: argparse.Namespace, _: Path) -> list[list[str]]:
    predict, corpus = tabs.load(TRAINED_MODEL).predict, tabs.read(given.dev)
    rows = [["Input", "F1"], ["sentences, as words", f"{100 * tabs.evaluate(corpus, predict(corpus))['f1']:.2f}"]]
    forms = {"sentences, as text": None, **JOINTS}
    return rows + [[name, f1(predict, texts(given.dev, joint))] for name, joint in forms.items()]


def compare_pipelines(given: argparse.Namespace, folder: Path) -> list[list[str]]:
    from transformers import pipeline

    rows, sentences = [], texts(given.dev, None)
    for student, name in (("tiny BERT", TINY_BERT), ("MiniLM", MINI)):
        tabs.train(given.train, given.dev, model=name, out=folder / student, epochs=2)
        model = str(folder / student / "model")
        plain = partial(pipeline, "token-classification", model, batch_size=16)
        ways = [tabs.load(model).predict, *(plain(aggregation_strategy=way) for way in ("first", "simple"))]
        rows.append([student, *(f1(way, sentences) for way in ways)])
    return [["Student", "`tabs predict`", '`pipeline`, "first"', '`pipeline`, "simple"'], *rows]


def main() -> None:
    comparisons = {"train": compare_training, "predict": compare_prediction, "pipeline": compare_pipelines}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("comparison", choices=list(comparisons))
    parser.add_argument("--train", required=True)
    parser.add_argument("--dev", required=True)
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        header, *rows = comparisons[given.comparison](given, Path(folder))
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main()
