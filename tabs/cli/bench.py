"""tabs bench"""

import argparse
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from tabs import storage
from tabs.cli import flags
from tabs.errors import InputError
from tabs.reports.text import printable, table

if TYPE_CHECKING:
    from tabs.benchmarks.workloads import Plan, Sample

_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_BATCH_TOKENS = 448  # 32 made-up sentences


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--hidden", type=flags.positive, metavar="N", help="the features' width (default: 768)")
    parser.add_argument("--classes", type=flags.positive, metavar="N", help="how many tags (default: 9)")
    parser.add_argument(
        "--tokens", type=flags.positive, metavar="N", help="how many to vote on (default: 8192, or all of --file)"
    )
    parser.add_argument(
        "--draws", type=flags.positive, default=32, metavar="N", help="draws of the teacher's weights (default: 32)"
    )
    parser.add_argument("--dtype", choices=[*_DTYPES, *_DTYPES.values()], default="fp32", help="the features' type")
    parser.add_argument(
        "--rho", type=float, metavar="X", help="the teacher's noise (default: -3, or with --model as in training)"
    )
    parser.add_argument("--device", default="auto", help=flags.DEVICE_HELP)
    parser.add_argument("--model", metavar="MODEL", help="time the vote on this trained model's features of --file")
    parser.add_argument("--file", metavar="FILE", help="the text for --model, tagged or not")
    parser.add_argument("--compile", action="store_true", help="add rivals under torch.compile, which takes long")
    parser.add_argument(
        "--seconds", type=float, default=0.5, metavar="X", help="the time for each contender (default: 0.5)"
    )
    parser.add_argument("--out", default="runs/bench", metavar="DIR", help="the report's folder (default: runs/bench)")
    flags.add_reading(parser)


def run(arguments: argparse.Namespace) -> int:
    _check(arguments)
    from tabs.benchmarks import report, runner
    from tabs.benchmarks.results import Results

    out = storage.user_path(arguments.out)
    report.check_free(out)
    plan = _plan(arguments)
    out.mkdir(parents=True, exist_ok=True)
    saved = runner.run(plan)

    print(printable(saved["machine_info"]["tabs"]))
    results = Results.of(saved)
    print(*results.legend(bool(saved["failed"])), sep="\n")
    for title, header, rows in results.tables():
        print(f"\n{printable(title)}\n{table([header, *rows])}")
    for kind in ("skipped", "failed"):
        for line in saved[kind]:
            flags.note(f"{kind}: {printable(line)}")
    report.save(out, saved)
    flags.note(f"wrote {report.RESULTS} and {report.PAGE} in {printable(out)}")
    return int(bool(saved["failed"]))


def _check(arguments: argparse.Namespace) -> None:
    from tabs_kernels.vote.problem import MAX_CLASSES, MAX_SAMPLES

    if not (find_spec("pytest") and find_spec("pytest_benchmark")):
        raise InputError("tabs bench needs pytest and pytest-benchmark: pip install 'tabs-select[timing]'")
    if (arguments.model is None) != (arguments.file is None):
        raise InputError("--model and --file go together")
    if arguments.model is not None and (arguments.hidden or arguments.classes):
        raise InputError("--model has its own width and classes, so it takes no --hidden or --classes")
    ranges = {"classes": (2, MAX_CLASSES), "draws": (1, MAX_SAMPLES), "rho": (-80, 80), "seconds": (0, 600)}
    for name, (low, high) in ranges.items():
        if (value := getattr(arguments, name)) is not None and not low <= value <= high:
            raise InputError(f"--{name} must be from {low} to {high}, got {value}")


def _plan(arguments: argparse.Namespace) -> "Plan":
    import torch

    from tabs.benchmarks.workloads import Plan, Workload, check_size
    from tabs.models.hardware import choose_device

    device, dtype = choose_device(arguments.device), getattr(torch, _DTYPES.get(arguments.dtype, arguments.dtype))
    stated: dict[str, Any] = flags.given(arguments, ["hidden", "classes", "tokens", "draws", "rho"])
    stated |= {"dtype": dtype, "compiled": arguments.compile}
    if arguments.model is None:
        whole = Workload("made-up features", **stated)
        check_size(whole.tokens or 0, whole.hidden, whole.classes, whole.draws)
        batch, classes, lengths = replace(whole, tokens=_BATCH_TOKENS), whole.classes, None
        has_batches = (whole.tokens or 0) > _BATCH_TOKENS
    else:
        sample = _sample(arguments)
        whole = replace(Workload("the model's features", sample, tokens=None, rho=None), **stated)
        batch, classes, lengths = replace(whole, sample=sample.one_batch(), tokens=None), len(sample.mu), sample.lengths
        has_batches = batch.sample is not None and len(batch.sample.lengths) < len(lengths)
    workloads = (replace(whole, beside_forward_pass=True), *[replace(batch, name="one batch")] * has_batches)
    return Plan(device, workloads, [classes], lengths, arguments.seconds)


def _sample(arguments: argparse.Namespace) -> "Sample":
    """Reads no more of the file than --tokens needs."""
    from tabs.benchmarks.workloads import check_size, sample_of
    from tabs_kernels.vote.problem import MAX_CLASSES

    tagger, sentences, tokens = flags.tagger(arguments), [], 0
    classes, hidden = tagger.student.classifier.weight.shape
    if not 2 <= classes <= MAX_CLASSES:
        raise InputError(f"the vote takes 2 to {MAX_CLASSES} tags, and {printable(arguments.model)} has {classes}")
    for sentence in (sentence for piece in flags.streamed(arguments.file, arguments) for sentence in piece):
        if arguments.tokens and tokens >= arguments.tokens:
            break
        if sentence.tokens:
            sentences.append(sentence)
        tokens += len(sentence.tokens)
        check_size(max(tokens, arguments.tokens or 0), hidden, classes, arguments.draws)
    if not sentences:
        raise InputError(f"{printable(arguments.file)}: holds no sentence")
    flags.note(f"running the model on {tokens:,} words")
    return sample_of(tagger, sentences, arguments.model)
