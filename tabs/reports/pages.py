"""The pages of one run and of a comparison."""

import io
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tabs.reports import comparison, html, text
from tabs.reports.comparison import Group, Run

RUN_TITLE, COMPARISON_TITLE = "Training run", "Does selection help?"


def run_page(metrics: dict[str, Any], errors: Sequence[dict[str, Any]]) -> str:
    name, settings = text.score_name(metrics), metrics["settings"]
    counts = ["epoch", "sentences", "unsure", "disagreeing", "revisited", "steps"]
    epochs = [
        [*(epoch[key] for key in counts), f"{epoch['seconds']:.1f}", f"{100 * epoch['dev_f1']:.2f}"]
        for epoch in metrics["epochs"]
    ]
    return html.page(
        "run",
        RUN_TITLE,
        settings=settings,
        split=text.split_name(metrics),
        summary=text.summary(metrics).splitlines(),
        score_against_time=_score_against_time(metrics),
        curves=_curves(comparison.groups([Run(settings["select"], "", settings["seed"], metrics)])),
        epochs=[[*counts, "seconds", name], *epochs],
        per_type=text.type_rows(metrics["dev"]["per_type"].items()),
        confusion=text.confusion_rows(metrics["dev"]["confusion"]),
        errors=errors,
    )


def comparison_page(runs: Sequence[Run]) -> str:
    found = comparison.groups(runs)
    return html.page(
        "comparison",
        COMPARISON_TITLE,
        settings=runs[0].metrics["settings"],
        verdicts=[*comparison.verdicts(found), *comparison.times_to_score(runs), *text.overlap_lines(runs[0].metrics)],
        summary=comparison.summary_rows(found),
        costs=_costs(found),
        curves=_curves(found),
    )


def _score_against_time(metrics: dict[str, Any]) -> str:
    figure, epochs = Figure(figsize=(10, 3.2), layout="constrained"), metrics["epochs"]
    name = text.score_name(metrics)
    seconds, scores = list(accumulate(e["seconds"] for e in epochs)), [100 * e["dev_f1"] for e in epochs]
    axes, best = figure.subplots(), metrics["best_epoch"] - 1
    axes.plot(seconds, scores, marker="o", label="after each epoch")
    axes.plot(seconds[best], scores[best], "*", markersize=14, label=f"the best, epoch {best + 1}")
    axes.set(title=f"{name[0].upper()}{name[1:]} against time", xlabel="seconds of training", ylabel=name)
    axes.set_xlim(left=0)
    return _as_svg(figure)


def _costs(found: Sequence[Group]) -> str:
    figure = Figure(figsize=(10, 4), layout="constrained")
    label = text.score_name(found[0].runs[0].metrics)
    for axes, cost in zip(figure.subplots(1, 2, sharey=True), ("seconds", "steps"), strict=True):
        for at, group in enumerate(found):
            x, marker = getattr(group, cost), "osD^v"[at % 5]
            style = {"color": f"C{at}", "capsize": 3, "label": group.name}
            axes.errorbar(x.mean, group.f1.mean, group.f1.deviation, x.deviation, marker, **style)
        axes.set(xlabel=cost, ylabel=label)
        axes.set_xlim(left=0)
    return _as_svg(figure)


def _curves(found: Sequence[Group]) -> str:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    training, held_out, sizes = figure.subplots(1, 3)
    for at, group in enumerate(found):
        for run in group.runs:
            epochs = run.metrics["epochs"]
            steps = list(accumulate(epoch["steps"] for epoch in epochs))
            label = group.name if run is group.runs[0] else None
            style = {"color": f"C{at}", "marker": ".", "linewidth": 1, "label": label}
            training.plot(steps, [epoch["train_loss"] for epoch in epochs], **style)
            held_out.plot(steps, [epoch["dev_loss"] for epoch in epochs], **style)
            sizes.plot([epoch["epoch"] for epoch in epochs], [epoch["sentences"] for epoch in epochs], **style)
    training.set(title="Training loss per word", xlabel="steps")
    is_held_out = text.split_name(found[0].runs[0].metrics) == "dev"
    held_out.set(title="Held-out loss per word" if is_held_out else "Training loss after each epoch", xlabel="steps")
    sizes.set(title="Sentences chosen", xlabel="epoch")
    sizes.set_ylim(bottom=0)
    sizes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _as_svg(figure)


def _as_svg(figure: Figure) -> str:
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    drawing = io.StringIO()
    figure.savefig(drawing, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Markup(drawing.getvalue()[drawing.getvalue().index("<svg") :])
