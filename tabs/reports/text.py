"""Lines and tables for the terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from tabs import migrations
from tabs.selection.epoch_record import Saved

_WIDEST_GRID = 20  # tags
ENDINGS = {
    "epochs": "that was the last one allowed (--epochs)",
    "budget": "its time was used up (--budget)",
    "selection": "no sentence was selected",
    "patience": "{score} did not rise after epoch {best}",
} | migrations.ENDINGS


def table(rows: Sequence[Sequence[object]], left: int = 1) -> str:
    """The first `left` columns are aligned left, and the others right."""
    from tabulate import tabulate

    cells = [[printable(cell) for cell in row] for row in rows]
    aligned = ["left"] * left + ["right"] * (len(cells[0]) - left)
    return tabulate(cells, tablefmt="plain", colalign=aligned, disable_numparse=True)


def printable(value: object) -> str:
    """Control characters in a user's text must not steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in str(value))


def type_rows(types: Iterable[tuple[str, dict[str, Any]]]) -> list[list[Any]]:
    rates = ("precision", "recall", "f1")
    rows = ([kind, *(f"{100 * own[rate]:.2f}" for rate in rates), own["support"]] for kind, own in types)
    return [["type", "precision", "recall", "F1", "support"], *rows]


def confusion_rows(confusion: dict[str, dict[str, int]]) -> list[list[Any]]:
    """The confusion table as a grid. If that would be too wide, lists the commonest mistakes instead."""
    tags = sorted({*confusion, *(guess for guesses in confusion.values() for guess in guesses)})
    if len(tags) <= _WIDEST_GRID:
        rows = ([right, *(guesses.get(tag, ".") for tag in tags)] for right, guesses in confusion.items())
        return [["gold \\ predicted", *tags], *rows]
    mistakes: list[list[Any]] = [
        [f"{right} as {guess}", n] for right, row in confusion.items() for guess, n in row.items() if right != guess
    ]
    return [["commonest mistakes", "words"], *sorted(mistakes, key=lambda row: -row[1])[:_WIDEST_GRID]]


def split_name(metrics: dict[str, Any]) -> str:
    """What to call the dev set: "training" if the model was trained on it."""
    return "training" if "dev" in metrics.get("training_scores", ()) else "dev"


def score_name(metrics: dict[str, Any], split: str = "dev") -> str:
    """Such as "dev F1". On text that the model was trained on, it is a training score."""
    name = "F1" if metrics["entities"] else "accuracy"
    if split not in metrics.get("training_scores", ()):
        return f"{split} {name}"
    return f"training {name}" + " on the test set" * (split == "test")


def overlap_lines(metrics: dict[str, Any]) -> list[str]:
    lines = []
    if metrics.get("left_out"):
        lines.append(f"{metrics['left_out']} sentences were left out of training, since they are also scored")
    for split, share in metrics.get("seen_in_training", {}).items():
        if share:
            verdict = ", so its score does not show how the model does on new text"
            is_training = split in metrics["training_scores"]
            lines.append(f"the model was trained on {100 * share:.3g}% of the {split} set{verdict * is_training}")
    if metrics.get("overlap_unknown"):
        lines.append("any overlap with what the starting model was trained on is unknown, so scores may be too high")
    return lines


def epoch_line(epoch: dict[str, Any], total: int, score: str) -> str:
    kept = f"{epoch['sentences']} of {total} sentences"
    if epoch["unsure"] or epoch["disagreeing"] or epoch["revisited"]:
        revisited = f", {epoch['revisited']} revisited" if epoch["revisited"] else ""
        kept += f" ({epoch['unsure']} unsure, {epoch['disagreeing']} disagreeing{revisited})"
    return (
        f"epoch {epoch['epoch']}: {kept}; {epoch['steps']} steps in {epoch['seconds']:.1f} s; "
        f"loss {epoch['train_loss']:.4f}; {score} {100 * epoch['dev_f1']:.2f}"
    )


def summary(metrics: dict[str, Any]) -> str:
    name, seconds, epochs = score_name(metrics), metrics["seconds"], metrics["epochs"]
    scored = [split for split in ("dev", "test") if metrics[split]]
    lines = [f"{score_name(metrics, split)} {100 * metrics[split]['f1']:.2f}" for split in scored]
    if "saved" in metrics and metrics["settings"]["select"] != "none":
        lines.append(str(Saved(**metrics["saved"])))
    lines.append(
        f"{metrics['steps']} steps in {seconds['total']:.1f} s, of which selection took {seconds['select']:.1f} s"
    )
    if selecting := metrics.get("selecting_steps"):
        lines[-1] += f"; {selecting} had a sampled backward pass"
    elif selecting == 0:
        lines[-1] += "; all had an exact backward pass, since sampling it would not have paid"
    if metrics["settings"].get("keep_best"):
        lines.append(f"the model is that of epoch {metrics['best_epoch']}, the best on {split_name(metrics)}")
    if "ended_by" in metrics:
        reason = ENDINGS[metrics["ended_by"]].format(score=name, best=metrics["best_epoch"])
        lines.append(f"training ended after epoch {len(epochs)}, since {reason}")
    return "\n".join(lines + overlap_lines(metrics))
