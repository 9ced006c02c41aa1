"""The paper's table, with its exact settings or a small student. Resumable: run it again after an interruption.

python -m bench.paper_table --preset bilstm --train F --dev F --test F --out DIR
"""

import argparse
from pathlib import Path
from statistics import mean

from bench.report import markdown_table
from tabs.cli import flags
from tabs.models.settings import ModelSettings
from tabs.reports import comparison
from tabs.training.settings import SelectionSettings, TrainingSettings
from tabs.training.study import Study

PRESETS = {  # model, epochs, batch size, learning rate, schedule
    "bert": ("google-bert/bert-base-cased", 10, 8, 4e-5, "constant"),
    "bert-es": ("dccuchile/bert-base-spanish-wwm-cased", 10, 8, 4e-5, "constant"),
    "bert-nl": ("GroNLP/bert-base-dutch-cased", 10, 8, 4e-5, "constant"),
    "bilstm": ("bilstm", 30, 64, 4e-3, "constant"),
    "tiny": ("google/bert_uncased_L-2_H-128_A-2", 10, 32, 5e-4, "linear"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", choices=list(PRESETS), required=True)
    for name in ("train", "dev", "test", "out"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-topk", action="store_true")
    flags.add_reading(parser)
    arguments = parser.parse_args()

    model, epochs, batch_size, lr, schedule = PRESETS[arguments.preset]
    settings = TrainingSettings(batch_size, lr, schedule, classifier_lr=None if arguments.preset == "tiny" else lr)
    study = Study(Path(arguments.out), flags.splits(arguments, seed=0), ModelSettings(model), settings, flags.note)
    runs = []
    for seed in range(arguments.seeds):
        aware, standard = (study.run(SelectionSettings(name, epochs), "paper", seed) for name in ("paper", "none"))
        runs += [aware, standard]
        if not arguments.no_topk:  # matched to the teacher-aware run's volume
            keep = aware.metrics["steps"] / standard.metrics["steps"]
            runs.append(study.run(SelectionSettings("topk", epochs, keep=keep), "paper", seed))
    rows = []
    for group in comparison.groups(runs):
        f1 = comparison.Spread.of([100 * run.metrics["test"]["f1"] for run in group.runs])
        keep = mean(run.metrics["settings"]["keep"] or 1 for run in group.runs)
        steps, delta = group.steps.mean, comparison.delta(f1.mean, group.steps.mean)
        rows.append([group.policy, f"{keep:.2f}", f"{steps:.0f}", f"{f1:.2f}", f"{delta:.2f}"])
    print(markdown_table(["Method", "k*", "Iterations", "Test F1", "δ"], rows))


if __name__ == "__main__":
    main()
