"""Measures `tabs.speed_up` in an ordinary Trainer script. Each race is saved as it ends, and skipped once saved.

python -m bench.one_line [PREFIX ...] --corpora FOLDER       # with conll2003/ and ud_ewt/; by default every race

Races whose names begin with "score" are not timed, so they may run beside other work.
"""

import argparse
import json
from importlib import metadata
from pathlib import Path
from typing import Any

from bench.machine import processor
from bench.race import TINY, Script, race
from bench.shapes import SHAPES

RESULTS = Path(__file__).parent / "results" / "one_line"
SEEDS = range(3)
SHORTER_EPOCHS = {"conll": 1.56}  # give select="none" at least the default's time
_RIVALS = {"stock": 22, "grouped": 44, "none": 22}


def races() -> dict[str, tuple[list[Script], dict[str, Any]]]:
    listed: dict[str, tuple[list[Script], dict[str, Any]]] = {}
    for task in ("conll", "misc"):
        rivals = [Script(way, task=task, every=every) for way, every in _RIVALS.items()]
        listed[f"time-{task}"] = [Script("auto", task=task), *rivals], {}
    for family in SHAPES:
        rounds = 31 if family == "MiniLM" else 7
        listed[f"family-{family}"] = [Script(way, family, every=1) for way in ("stock", "none")], {"rounds": rounds}
    listed["aside-penn"] = [Script("auto", task="penn"), Script("none", task="penn")], {}
    listed["selective"] = [Script("selective"), Script("stock", every=44)], {}
    listed["aside-tiny"] = [Script(way, TINY) for way in ("auto", "none")], {"steps_a_turn": 10}
    for seed in SEEDS:
        small = [Script(way, TINY, seed=seed, sentences=1500) for way in ("stock", "selective", "tabs.train")]
        listed[f"small-{seed}"] = small, {"steps_a_turn": 10}
        listed[f"score-none-{seed}"] = [Script("none", seed=seed)], {}
        listed[f"score-misc-none-{seed}"] = [Script("none", task="misc", seed=seed)], {}
        if seed:  # the first is scored where it is timed
            listed[f"score-auto-{seed}"] = [Script("auto", seed=seed)], {}
            listed[f"score-misc-auto-{seed}"] = [Script("auto", task="misc", seed=seed)], {}
    for task, epochs in SHORTER_EPOCHS.items():
        listed[f"score-shorter-{task}"] = [Script("none", task=task, epochs=epochs)], {}
    return listed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", default=[""], metavar="PREFIX", help=", ".join(races()))
    parser.add_argument("--corpora", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=RESULTS)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    machine = {"processor": processor()}
    machine |= {package: metadata.version(package) for package in ("torch", "transformers")}
    for prefix in given.prefixes:
        for name, (scripts, options) in races().items():
            if name.startswith(prefix) and not (path := given.out / f"{name}.json").exists():
                runs = race(scripts, given.corpora, **options)
                if name.startswith("score"):
                    runs = [run | {"seconds": None} for run in runs]
                path.write_text(json.dumps(machine | {"runs": runs}, indent=1) + "\n", encoding="utf-8")
                print(name, *({key: run.get(key) for key in ("way", "seconds", "f1")} for run in runs), flush=True)


if __name__ == "__main__":
    main()
