"""`make gpu-check`: correctness, races, timings, a sweep of tiles and training on a GPU, saved as one report."""

import argparse
import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path

import torch

from bench.gather import unpacked_packages
from bench.markdown import every_table
from bench.subprocesses import OUT_OF_TIME, PASSED, ROOT, Report, Step

PYTEST = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
TESTS = [
    "crf",
    "vote_triton",
    "vote_weight_cache",
    "vote",
    "vote_rounding",
    "vote_arguments",
    "first_use",
    "unusual_tensors",
]
RACES = ["in_a_row", "two_streams", "replayed_graphs", "never_wait_for_ever", "profiler", "current_stream"]
USUAL_PARTS = ["tests", "timings", "speed_up", "training"]
PARTS = [*USUAL_PARTS, "more_timings", "sweep", "switches"]


def first_launch(report: Report) -> list[str]:
    step = Step("The first launch", ["-m", "bench.sweep", "0"], 40)
    outcome = report.run(step)
    if outcome == OUT_OF_TIME:  # perhaps only a cold disk
        outcome = report.run(step)
    if outcome != PASSED:  # ptxas has miscompiled sm_90's wgmma before
        switch = {"DISABLE_MMA_V3": "1"}
        if report.run(replace(step, title="The first launch, with DISABLE_MMA_V3=1", variables=switch)) == PASSED:
            os.environ.update(switch)
            report.add("All that follows ran with DISABLE_MMA_V3=1.")
    return [outcome]


def tests(report: Report, rehearse: bool) -> list[str]:
    """Side by side, since most of their time goes into compiling."""
    workers = ["--numprocesses", "8"] if find_spec("xdist") else []
    files = [f"tests/kernels/test_{name}.py" for name in TESTS]
    steps = [Step("Correctness", [*PYTEST, *files, *(["-k", "one_launch"] if rehearse else workers)], 140)]
    steps += [
        Step(f"Races: {name.replace('_', ' ')}", [*PYTEST, "tests/kernels/test_vote_gpu.py", "-k", name], 140)
        for name in RACES[: 1 if rehearse else None]
    ]
    if not rehearse:  # on a CPU, `make test` runs them
        files = [f"tests/encoder/test_{name}.py" for name in ("paths", "sampling", "padding")]
        steps.append(Step("speed_up beside the plain model", [*PYTEST, "--noconftest", *files], 140))
    with ThreadPoolExecutor(len(steps)) as pool:
        return list(pool.map(report.run, [replace(step, variables={"OMP_NUM_THREADS": "1"}) for step in steps]))


def timings(report: Report, part: str) -> str:
    rows = report.path.with_name("timings.jsonl")
    rows.touch()
    earlier = len(rows.read_text().splitlines())
    outcome = report.run(Step(f"Benchmarks: {part}", ["-m", "bench.gpu_timings", part, str(rows)], 100))
    report.add(every_table([json.loads(line) for line in rows.read_text().splitlines()[earlier:]]))
    return outcome


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="run every step, small, on the CPU")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=USUAL_PARTS)
    parser.add_argument("--patience", type=float, default=1, help="multiplies each step's limit of time")
    parser.add_argument("--carried", type=Path, help="a folder from bench.gather: packages, a corpus, a model")
    parser.add_argument("--features", type=Path, help="features.pt from bench.gather; by default synthetic ones")
    parser.add_argument("--train", type=Path, help="a tagged corpus; by default a made-up one")
    parser.add_argument("--model", type=Path, help="a model's folder; by default BERT-base's shape with random weights")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "gpu-check")
    arguments = parser.parse_args()
    for name in ("carried", "features", "train", "model"):
        if (path := getattr(arguments, name)) and not path.exists():
            parser.error(f"--{name}: {path} does not exist")
    if not (arguments.rehearse or torch.cuda.is_available()):
        parser.exit(2, "torch sees no GPU. To try the steps on the CPU: make gpu-check FLAGS=--rehearse\n")
    return arguments


def use_carried(arguments: argparse.Namespace) -> None:
    paths = [os.environ.get("PYTHONPATH", ""), str(unpacked_packages(arguments.carried))]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    for name, part in (("train", "corpus/train.txt"), ("model", "model"), ("features", "features.pt")):
        if not getattr(arguments, name) and (arguments.carried / part).exists():
            setattr(arguments, name, arguments.carried / part)


def main() -> int:
    arguments = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the step under way is stopped and saved
    if arguments.rehearse:
        os.environ.update(TABS_BENCH_REHEARSAL="1", TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    if arguments.carried:
        use_carried(arguments)
    if arguments.features:
        os.environ["TABS_BENCH_FEATURES"] = str(arguments.features.resolve())
    import triton  # only now, since it reads TRITON_INTERPRET as it loads

    card = "Rehearsal on the CPU: no figure measures anything" if arguments.rehearse else torch.cuda.get_device_name()
    machine = f"{card}, Triton {triton.__version__}, torch {torch.__version__}"
    arguments.out.mkdir(parents=True, exist_ok=True)
    title = f"{machine}, {datetime.now():%Y-%m-%d %H:%M}"
    report = Report(arguments.out.resolve() / "report.md", title, arguments.patience)

    outcomes = first_launch(report)
    if "tests" in arguments.only:
        outcomes += tests(report, arguments.rehearse)
    if "timings" in arguments.only:
        outcomes.append(timings(report, "headline"))
    if "more_timings" in arguments.only:
        outcomes.append(timings(report, "others"))
        outcomes.append(report.run(Step("The host's part of a call", ["-m", "bench.host_time"], 20, True)))
    if "speed_up" in arguments.only:
        outcomes.append(report.run(Step("speed_up beside the stock Trainer", ["-m", "bench.gpu_speed_up"], 90, True)))
    if "sweep" in arguments.only:
        outcomes.append(report.run(Step("Sweep of tiles", ["-m", "bench.sweep"], 70, prints_markdown=True)))
    if "switches" in arguments.only:
        uncompiled = {"TORCHDYNAMO_DISABLE": "1"} if arguments.rehearse else {}  # `make test` traces it
        outcomes.append(report.run(Step("What is off by default", ["-m", "bench.gpu_switches"], 300, True, uncompiled)))
    if "training" in arguments.only:
        flags = [f"--{name}={path.resolve()}" for name in ("train", "model") if (path := getattr(arguments, name))]
        outcomes.append(report.run(Step("Training", ["-m", "bench.gpu_training", *flags], 100, prints_markdown=True)))
    passed = set(outcomes) == {PASSED}
    report.add(f"**{'Passed' if passed else 'Not passed'}.**")
    print(f"wrote {report.path}")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
