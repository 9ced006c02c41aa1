"""tabs compare"""

import argparse
from dataclasses import replace
from pathlib import Path

from tabs import keywords, storage
from tabs.cli import flags, training_flags
from tabs.errors import InputError
from tabs.reports import comparison, text

_MOST_SEEDS = 10_000  # more is a mistyped number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    training_flags.add_data_and_model(parser)
    parser.add_argument(
        "--select",
        nargs="+",
        default=["auto"],
        metavar="POLICY",
        help="the policies to compare with all data (default: auto)",
    )
    flags.add(parser, training_flags.KEEP)
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="how many seeds (default: 3)")
    parser.add_argument(
        "--budgets",
        nargs="+",
        type=flags.duration,
        default=[],
        metavar="TIME",
        help="the runs' lengths (default: the first policy's own time, a half and a quarter of it)",
    )


def run(arguments: argparse.Namespace) -> None:
    from tabs.reports import pages
    from tabs.selection.policies import POLICIES, check_settings
    from tabs.training.folder import ownership
    from tabs.training.study import Study

    names = [name for name in dict.fromkeys(arguments.select) if name != comparison.ALL_DATA]
    if not names or arguments.seeds < 1:
        raise InputError("nothing to compare: give at least one seed, and a policy other than none")
    keywords.check_range("--seeds", arguments.seeds, 1, _MOST_SEEDS)
    out, recipe, policies = Path(arguments.out), training_flags.study_recipe(arguments, names), []
    for name in names:
        keep = arguments.keep if POLICIES[name].sampler.default_keep else None
        for budget in arguments.budgets or [None]:
            check_settings(name, arguments.epochs, budget, keep)
        policies.append(replace(recipe.selection, select=name, keep=keep))
    if arguments.keep is not None and all(policy.keep is None for policy in policies):
        check_settings(names[0], None, None, arguments.keep)

    study = Study(out, training_flags.splits(arguments, recipe), recipe.model, recipe.training, flags.note)
    ownership.check_folders(out, out / "runs")
    with storage.locked(out):
        ownership.check_study(out)
        runs = study.compare(policies, arguments.budgets, range(arguments.seeds))
        ownership.check_study(out)  # someone may have put a file here meanwhile
        storage.write_text(out / "results.csv", comparison.as_csv(runs))
        storage.write_text(out / "report.html", pages.comparison_page(runs))
    found = comparison.groups(runs)
    print(
        text.table(comparison.summary_rows(found), left=2),
        "",
        *comparison.verdicts(found),
        *comparison.times_to_score(runs),
        *text.overlap_lines(runs[0].metrics),
        sep="\n",
    )
    print(f"wrote {out / 'results.csv'} and {out / 'report.html'}")
