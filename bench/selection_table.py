"""`auto` beside ten epochs on all data, and beside its rivals in its own time. Resumable.

python -m bench.selection_table --train F --dev F --model NAME --out DIR
"""

import argparse
from dataclasses import replace
from pathlib import Path
from statistics import mean

from bench.report import markdown_table
from tabs.cli import flags
from tabs.reports import comparison
from tabs.training.study import Study

RIVALS = ("random", "infobatch")
SOONER = 1.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    flags.add_data_and_model(parser)
    parser.add_argument("--seeds", type=flags.positive, default=3)
    arguments = parser.parse_args()

    model, auto, settings = flags.study_recipe(arguments, ["auto"])
    study = Study(Path(arguments.out), flags.splits(arguments), model, settings, flags.note)
    runs = []
    for seed in range(arguments.seeds):
        runs += study.compare([auto, *(replace(auto, select=name) for name in RIVALS)], [], [seed])
        seconds = next(run.metrics["seconds"]["total"] for run in runs if (run.policy, run.seed) == ("auto", seed))
        runs.append(study.run(replace(auto, epochs=None, budget=seconds / SOONER), f"{SOONER} times sooner", seed))

    found = comparison.groups(runs)
    header, *rows = comparison.summary_rows(found)
    for row, group in zip(rows, found, strict=True):
        selecting = mean(run.metrics["seconds"]["select"] for run in group.runs)
        row += [f"{group.seconds.mean / found[0].seconds.mean:.1%}", f"{selecting / group.seconds.mean:.1%}"]
    print(markdown_table([*header, "share of all epochs' time", "spent selecting"], rows))


if __name__ == "__main__":
    main()
