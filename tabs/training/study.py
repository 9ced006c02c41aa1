"""Many runs on one corpus. Each is saved as it ends, so an interrupted study goes on where it stopped."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from tabs import migrations, storage
from tabs.data.splits.division import Splits
from tabs.models.settings import ModelSettings
from tabs.reports.comparison import ALL_DATA, FULL, Run
from tabs.reports.text import split_name
from tabs.selection.settings import SelectionSettings
from tabs.training import loop
from tabs.training.folder.ownership import METRICS_VERSION, read_metrics
from tabs.training.settings import Recipe, TrainingSettings, check_unchanged, describe
from tabs.training.setup import Training, set_up

_SHORTER, _LONGER = (0.5, 0.25), 2  # multiples of the first policy's time, for the curves of score against time


def settings_of(folder: Path) -> dict[str, Any] | None:
    """The settings of a run that the study in this folder has already made."""
    first = min((folder / "runs").glob("*-*-seed[0-9]*.json"), default=None)
    return migrations.settings(read_metrics(first)["settings"]) if first else None


@dataclass(frozen=True)
class Study:
    folder: Path
    splits: Splits
    model: ModelSettings
    settings: TrainingSettings
    announce: Callable[[str], None]
    train: Callable[[Training], dict[str, Any]] = loop.run  # returns the run's metrics

    def run(self, selection: SelectionSettings, budget_name: str, seed: int) -> Run:
        recipe = Recipe(self.model, selection, replace(self.settings, seed=seed))
        path = self.folder / "runs" / f"{selection.select}-{budget_name.replace(' ', '-')}-seed{seed}.json"
        name = f"{selection.select}, {budget_name}, seed {seed}"
        metrics: dict[str, Any]
        if path.exists():
            metrics = self.splits.overlap() | read_metrics(path)
            check_unchanged(metrics["settings"], describe(self.splits, recipe), str(path))
        else:
            training = set_up(self.splits, recipe)
            path.parent.mkdir(parents=True, exist_ok=True)
            metrics = self.train(training)
            storage.write_json(path, METRICS_VERSION, metrics)
        score = f"{split_name(metrics)} {100 * metrics['dev']['f1']:.2f}"
        self.announce(f"{name}: {score} after {metrics['seconds']['total']:.1f} s")
        return Run(selection.select, budget_name, seed, metrics)

    def compare(
        self, policies: Sequence[SelectionSettings], budgets: Sequence[float], seeds: Sequence[int]
    ) -> list[Run]:
        """For each seed, trains on all data to the end, and then with each policy and all data at each budget.

        Without `budgets`, the first policy runs to its own end, and the others get the time that it took.
        """
        all_data = replace(policies[0], select=ALL_DATA, keep=None)
        runs = []
        for seed in seeds:
            runs.append(self.run(all_data, FULL, seed))
            limits = {f"{budget:g} s": budget for budget in budgets}
            limited = [policies[0], all_data, *policies[1:]]  # the main pair runs back to back, as speeds drift
            if not budgets:
                name = f"time of {policies[0].select}"
                runs.append(self.run(limited.pop(0), name, seed))
                limits = {name: runs[-1].metrics["seconds"]["total"]}
            for name, seconds in limits.items():
                runs += [self.run(replace(policy, budget=seconds, epochs=None), name, seed) for policy in limited]
            if not budgets:
                for share, policy in [*product(_SHORTER, (policies[0], all_data)), (_LONGER, all_data)]:
                    shorter = replace(policy, budget=share * seconds, epochs=None)
                    runs.append(self.run(shorter, f"{share:g} x {name}", seed))
        return runs
