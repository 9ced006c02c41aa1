"""The dev score against seconds: transformers' stock recipe, our loop on all data, and `auto`. Resumable run by run.

python -m bench.speedrun --train F --dev F --model NAME --out DIR --all-data 1m 2m 4m --auto 30s 1m 2m
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import mean

from bench import stock
from bench.report import markdown_table
from tabs import storage
from tabs.cli import flags
from tabs.data.corpus import Corpus
from tabs.data.splits import Splits
from tabs.models import hardware
from tabs.reports import comparison, pages, sooner
from tabs.reports.comparison import ALL_DATA, Run
from tabs.training.ownership import METRICS_VERSION
from tabs.training.settings import Recipe, check_unchanged, describe
from tabs.training.study import Study

# The defaults of transformers' token-classification example.
STOCK = {"num_train_epochs": 3, "per_device_train_batch_size": 8, "learning_rate": 5e-5}


def with_one_type(corpus: Corpus, kind: str) -> Corpus:
    sentences = [
        replace(sentence, tags=[tag if tag[2:] == kind else "O" for tag in sentence.tags])
        for sentence in corpus.sentences
    ]
    return replace(corpus, sentences=sentences)


def stock_run(out: Path, splits: Splits, recipe: Recipe, seed: int) -> Run:
    """On our device and at our precision."""
    path, settings = out / f"stock-seed{seed}.json", describe(splits, recipe)
    if not path.exists():
        tagger, device = stock.student(recipe.model.model, splits, seed), hardware.choose_device(recipe.training.device)
        bf16 = hardware.uses_bf16(recipe.training.precision, device, tagger.student.classifier.in_features)
        metrics = stock.train(tagger, splits, **STOCK, seed=seed, bf16=bf16, use_cpu=device.type == "cpu")
        storage.write_json(path, METRICS_VERSION, metrics | {"settings": settings})
    metrics = storage.read_json(path, METRICS_VERSION)
    check_unchanged(metrics["settings"], settings, str(path))
    return Run("stock", "3 epochs", seed, metrics)


def our_runs(splits: Splits, recipe: Recipe, given: argparse.Namespace, seed: int) -> Iterator[Run]:
    """Shortest first, so that a drift of the machine falls on both sides."""
    model, auto, settings = recipe
    all_data = replace(auto, select=ALL_DATA)

    def study(batch_size: int = settings.batch_size) -> Study:
        return Study(Path(given.out), splits, model, replace(settings, batch_size=batch_size), flags.note)

    for budget in sorted({*given.auto, *given.all_data}):
        if budget in given.auto:
            yield study().run(replace(auto, epochs=None, budget=budget), f"{budget:g} s", seed)
        for size in (given.all_data_batches or [settings.batch_size]) if budget in given.all_data else []:
            yield study(size).run(replace(all_data, epochs=None, budget=budget), f"{budget:g} s batch {size}", seed)
    if given.unlimited:
        yield (own := study().run(auto, "to its end", seed))
        yield study().run(replace(all_data, epochs=None, budget=own.metrics["seconds"]["total"]), "time of auto", seed)
    if given.all_epochs:
        yield study().run(all_data, comparison.FULL, seed)


def with_best_batches(runs: list[Run]) -> list[Run]:
    """At each budget, all data counts with the batch size that scored best."""
    ranked = sorted(comparison.groups(runs), key=lambda group: group.f1.mean)
    best = {(group.policy, group.budget.split(" batch")[0]): group for group in ranked}
    return [run for group in best.values() for run in group.runs]


def table(runs: list[Run]) -> str:
    found = sorted(comparison.groups(runs), key=lambda group: (group.policy, group.seconds.mean))
    header, *rows = (row[:-1] for row in comparison.summary_rows(found))
    for row, group in zip(rows, found, strict=True):
        tests = [100 * run.metrics["test"]["f1"] for run in group.runs if run.metrics["test"]]
        scan, select = (mean(run.metrics["seconds"].get(part, 0) for run in group.runs) for part in ("scan", "select"))
        row += [f"{comparison.Spread.of(tests):.2f}" if tests else "-"]
        row += [f"{scan / group.seconds.mean:.0%}", f"{select / scan - 1:.1%}"] if scan else ["-", "-"]
    return markdown_table([*header, "test", "spent in scans", "other selection work, over the scans' time"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    flags.add_data_and_model(parser)
    parser.add_argument("--auto", nargs="+", type=flags.duration, default=[], metavar="TIME")
    parser.add_argument("--all-data", nargs="+", type=flags.duration, default=[], metavar="TIME")
    parser.add_argument("--all-data-batches", nargs="+", type=flags.positive, metavar="N", help="the best one counts")
    parser.add_argument("--unlimited", action="store_true", help="auto to its own end, and all data in that time")
    parser.add_argument("--all-epochs", action="store_true", help="all data for ten epochs, or --epochs")
    parser.add_argument("--stock", action="store_true", help="Trainer for three epochs, with batch 8 and rate 5e-5")
    parser.add_argument("--only", metavar="TYPE", help="every other entity becomes O")
    parser.add_argument("--seeds", type=flags.positive, default=3)
    given = parser.parse_args()
    if not (given.unlimited or (given.auto and (given.all_data or given.all_epochs))):
        parser.error("nothing to compare: give --auto and --all-data, or --unlimited")

    recipe, out = flags.study_recipe(given, ["auto"]), Path(given.out)
    splits = flags.splits(given, recipe)
    if given.only:
        if f"B-{given.only}" not in splits.labels():
            parser.error(f"--only: {splits.train.name} has no entity of the type {given.only!r}")
        splits = Splits(*(with_one_type(corpus, given.only) for corpus in splits.corpora))
    runs = [run for seed in range(given.seeds) for run in our_runs(splits, recipe, given, seed)]
    stock_runs = [stock_run(out, splits, recipe, seed) for seed in range(given.seeds) if given.stock]
    storage.write_text(out / "results.csv", comparison.as_csv(runs + stock_runs))
    storage.write_text(out / "report.html", pages.speedrun_page(with_best_batches(runs), stock_runs))
    print(table(runs + stock_runs), "", *sooner.lines(with_best_batches(runs)), sep="\n")


if __name__ == "__main__":
    main()
