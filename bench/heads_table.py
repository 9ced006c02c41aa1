"""Dev F1 for every head and loss, on a small BiLSTM with character features. Resumable; writes DIR/heads.json.

python -m bench.heads_table --train F --dev F --out DIR
"""

import argparse
import json
from pathlib import Path

from bench.markdown import markdown_table
from tabs.cli import flags, training_flags
from tabs.models.heads import HEADS
from tabs.models.settings import BILSTM, BiLSTMSettings, ModelSettings
from tabs.selection.settings import SelectionSettings
from tabs.training.settings import LossSettings, TrainingSettings
from tabs.training.study import Study

STUDENT = BiLSTMSettings(embedding_size=64, hidden_size=64, layers=1, char_features=32)
EPOCHS, LR = 3, 4e-3


def variants(matrix: str) -> dict[tuple[str, str], LossSettings]:
    """`matrix` is a cost file."""
    listed = {
        (head, loss): LossSettings(loss, matrix if loss == "cost-hinge" else None)
        for head, head_type in HEADS.items()
        for loss in head_type.losses
    }
    listed["crf", "hinge, matrix"] = LossSettings("hinge", matrix)
    for loss, cost in (("hinge", "zero-one"), ("hinge", "edit"), ("risk", "span-f1")):
        listed["crf", f"{loss}, {cost}"] = LossSettings(loss, cost)
    listed["autoregressive", "scheduled sampling"] = LossSettings(scheduled_sampling=0.5)
    listed["autoregressive", "scheduled sampling, oracle"] = LossSettings(scheduled_sampling=0.5, dynamic_oracle=True)
    return dict(sorted(listed.items(), key=lambda item: list(HEADS).index(item[0][0])))


def table(scores: dict[str, dict[str, float]]) -> str:
    losses = dict.fromkeys(loss for by_loss in scores.values() for loss in by_loss)
    rows = [[loss, *(f"{100 * f1[loss]:.1f}" if loss in f1 else "" for f1 in scores.values())] for loss in losses]
    return markdown_table(["Loss", *scores], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("train", "dev", "out"):
        parser.add_argument(f"--{name}", required=True)
    parser.set_defaults(test=None)
    arguments = parser.parse_args()
    splits, out = training_flags.splits(arguments), Path(arguments.out)
    out.mkdir(parents=True, exist_ok=True)
    matrix = out / "costs.json"  # a missed entity costs double
    matrix.write_text(json.dumps({tag: {"O": 2} for tag in splits.labels() if tag != "O"}))

    scores: dict[str, dict[str, float]] = {head: {} for head in HEADS}
    for (head, name), objective in variants(str(matrix)).items():
        settings = TrainingSettings(lr=LR, schedule="linear", classifier_lr=LR, beta2=0.999, objective=objective)
        study = Study(out / head, splits, ModelSettings(BILSTM, STUDENT, head), settings, flags.note)
        metrics = study.run(SelectionSettings("none", EPOCHS), name, seed=0).metrics
        scores[head][name] = metrics["dev"]["f1"]
    (out / "heads.json").write_text(json.dumps(scores, indent=1) + "\n")
    print(table(scores))


if __name__ == "__main__":
    main()
