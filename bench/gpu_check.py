"""`make gpu-check`: tests, timings and training on a GPU, saved as one report."""

import argparse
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
from bench.subprocesses import PASSED, ROOT, Report, Step

PYTEST = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
BENCH = [*PYTEST, "--benchmark-max-time=0.1", "--benchmark-quiet"]
VOTE_TESTS = ["vote", "vote_triton", "vote_weight_cache", "vote_rounding", "vote_arguments"]
KERNEL_TESTS = [*VOTE_TESTS, "crf", "first_use", "unusual_tensors"]
RACES = ["in_a_row", "two_streams", "replayed_graphs", "never_wait_for_ever", "profiler", "current_stream"]
# The most seconds for a step of each part. With those of the first launch, the usual parts fit into ten minutes.
USUAL_PARTS = {"tests": 130, "timings": 70, "speed_up": 190, "training": 80}
PARTS = USUAL_PARTS | {"more_timings": 450, "families": 450, "sweep": 450, "switches": 150}
FIRST_LAUNCH = 35


def first_launch(report: Report, flags: list[str]) -> str:
    command = [*BENCH, "bench/test_tiles.py", "-k", "shipped and small", "--benchmark-disable", *flags]
    step = Step("The first launch", command, FIRST_LAUNCH)
    outcome = report.run(step)
    if outcome != PASSED:  # ptxas has miscompiled sm_90's wgmma before
        switch = {"DISABLE_MMA_V3": "1"}
        if report.run(replace(step, title="The first launch, with DISABLE_MMA_V3=1", variables=switch)) == PASSED:
            os.environ.update(switch)
            report.add("All that follows ran with DISABLE_MMA_V3=1.")
    return outcome


def tests(report: Report, rehearse: bool) -> list[str]:
    """The tests run side by side, since most of their time goes into compiling."""
    workers = ["--numprocesses", "8"] if find_spec("xdist") else []
    files = [f"tests/kernels/test_{name}.py" for name in KERNEL_TESTS]
    commands = {"Correctness": [*files, *(["-k", "one_launch"] if rehearse else workers)]}
    for name in RACES[: 1 if rehearse else None]:
        commands[f"Races: {name.replace('_', ' ')}"] = ["tests/kernels/test_vote_gpu.py", "-k", name]
    commands["The votes of a training run"] = ["tests/test_gpu_training.py", "-k", "votes"]
    if not rehearse:  # on a CPU, `make test` runs them
        files = [f"tests/encoder/test_{name}.py" for name in ("paths", "sampling", "padding")]
        commands["speed_up beside the plain model"] = ["--noconftest", *files]
    one_thread = {"OMP_NUM_THREADS": "1"}
    steps = [Step(title, [*PYTEST, *rest], PARTS["tests"], variables=one_thread) for title, rest in commands.items()]
    with ThreadPoolExecutor(len(steps)) as pool:
        return list(pool.map(report.run, steps))


def steps_of(part: str, given: argparse.Namespace, flags: list[str]) -> list[Step]:
    """The steps of a part that measures. They run one at a time."""
    bench = [*BENCH, *flags, f"--benchmark-json={given.out.resolve() / part}.json"]
    bench += [f"--features={given.features.resolve()}"] if given.features else []
    training = ["-m", "bench.gpu_training", *flags]
    training += [f"--{name}={path.resolve()}" for name in ("train", "model") if (path := getattr(given, name))]
    if part == "switches":
        gradients = Step("The switches", [*PYTEST, "tests/test_gpu_training.py", "-k", "switch"], PARTS[part])
        timed = Step("", [*training, "policies", "--select", "none"], PARTS[part], prints_markdown=True)
        switches = ["TABS_VARLEN", "TABS_COMPILE"]
        return [gradients, *(replace(timed, title=f"Training with {n}=1", variables={n: "1"}) for n in switches)]
    title, command = {
        "timings": ("The vote beside its rivals", [*bench, "bench/test_kernels.py", "-k", "headline"]),
        "more_timings": ("Other shapes, and the CRF", [*bench, "bench/test_kernels.py", "-k", "not headline"]),
        "sweep": ("Other tiles", [*bench, "bench/test_tiles.py", *["-k", "shipped and small"] * given.rehearse]),
        "speed_up": ("An epoch beside the stock Trainer", [*training, "epochs"]),
        "families": ("An epoch of other families", [*training, "families"]),
        "training": ("Training", [*training, "policies"]),
    }[part]
    return [Step(title, command, PARTS[part], prints_markdown=True)]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="run every step, small, on the CPU")
    parser.add_argument("--only", nargs="+", choices=list(PARTS), default=list(USUAL_PARTS))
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
        os.environ.update(TRITON_INTERPRET="1", TORCHDYNAMO_DISABLE="1", CUDA_VISIBLE_DEVICES="")
    if arguments.carried:
        use_carried(arguments)
    import triton  # only now, since it reads TRITON_INTERPRET as it loads

    card = "Rehearsal on the CPU: no figure measures anything" if arguments.rehearse else torch.cuda.get_device_name()
    machine = f"{card}, Triton {triton.__version__}, torch {torch.__version__}"
    arguments.out.mkdir(parents=True, exist_ok=True)
    title = f"{machine}, {datetime.now():%Y-%m-%d %H:%M}"
    report = Report(arguments.out.resolve() / "report.md", title, arguments.patience)

    flags = ["--rehearse"] if arguments.rehearse else []
    outcomes = [first_launch(report, flags)]
    for part in arguments.only:
        if part == "tests":
            outcomes += tests(report, arguments.rehearse)
        else:
            outcomes += map(report.run, steps_of(part, arguments, flags))
    passed = set(outcomes) == {PASSED}
    report.add(f"**{'Passed' if passed else 'Not passed'}.**")
    print(f"wrote {report.path}")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
