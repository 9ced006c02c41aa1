"""Modules and losses as people write them, in a plain loop: `speed_up`'s default beside its exact backward pass.

python -m bench.own_models scores [ROW ...] --corpora FOLDER    # not timed, so several may run side by side
python -m bench.own_models steps --corpora FOLDER               # a step's time, beside the plain model's

Each result is saved as it ends, and skipped once saved.
"""

import argparse
import copy
import json
import math
import random
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

import tabs
from bench import corpora
from bench.machine import processor
from bench.markdown import markdown_table
from bench.race import MINI
from tabs.benchmarks import trainer_script
from tabs.models.batch import IGNORED

RESULTS = Path(__file__).parent / "results" / "own_models"
Batch = dict[str, Tensor]
_BATCH_SIZE, _RATE = 32, 2e-4
_STEPS_BEFORE_TIMING, _TIMED_STEPS = 100, 20


class Softmax(nn.Module):
    def __init__(self, tags: int, parts_of_speech: int) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(MINI, add_pooling_layer=False)
        self.dropout, self.fc = nn.Dropout(0.1), nn.Linear(self.encoder.config.hidden_size, tags)

    def states(self, batch: Batch) -> Tensor:
        return self.dropout(self.encoder(batch["input_ids"], batch["attention_mask"]).last_hidden_state)

    def loss(self, batch: Batch) -> Tensor:
        return functional.cross_entropy(self.fc(self.states(batch)).mT, batch["labels"])

    def tags(self, batch: Batch) -> Tensor:
        """Of the words, end to end."""
        return self.fc(self.states(batch)).argmax(dim=2)[batch["labels"] != IGNORED]


class WithCrf(Softmax):
    def __init__(self, tags: int, parts_of_speech: int) -> None:
        from torchcrf import CRF

        super().__init__(tags, parts_of_speech)
        self.crf = CRF(tags, batch_first=True)

    def loss(self, batch: Batch) -> Tensor:
        scores, labels = self._by_word(batch)
        return -self.crf(scores, labels.clamp(min=0), labels != IGNORED, "token_mean")

    def tags(self, batch: Batch) -> Tensor:
        scores, labels = self._by_word(batch)
        return torch.tensor([tag for path in self.crf.decode(scores, labels != IGNORED) for tag in path])

    def _by_word(self, batch: Batch) -> tuple[Tensor, Tensor]:
        is_word = batch["labels"] != IGNORED
        places = is_word.argsort(dim=1, descending=True, stable=True)[:, : is_word.sum(dim=1).max()]
        return self.fc(self.states(batch)).take_along_dim(places[..., None], 1), batch["labels"].gather(1, places)


class TwoHeads(Softmax):
    def __init__(self, tags: int, parts_of_speech: int) -> None:
        super().__init__(tags, parts_of_speech)
        self.other = nn.Linear(self.fc.in_features, parts_of_speech)

    def loss(self, batch: Batch) -> Tensor:
        states, pairs = self.states(batch), ((self.fc, "labels"), (self.other, "parts_of_speech"))
        return torch.stack([functional.cross_entropy(head(states).mT, batch[name]) for head, name in pairs]).sum()


class PseudoLabels(nn.Module):
    """A stock model is given a quarter of the labels. The rest, gold too, go through a loss of the script's own."""

    def __init__(self, tags: int, parts_of_speech: int) -> None:
        super().__init__()
        self.model = transformers.AutoModelForTokenClassification.from_pretrained(MINI, num_labels=tags)

    def loss(self, batch: Batch) -> Tensor:
        is_given = (torch.arange(len(batch["labels"])) % 4 == 0)[:, None]
        output = self.model(
            batch["input_ids"], batch["attention_mask"], labels=batch["labels"].where(is_given, IGNORED)
        )
        return output.loss / 4 + 3 / 4 * functional.cross_entropy(
            output.logits.mT, batch["labels"].where(~is_given, IGNORED)
        )

    def tags(self, batch: Batch) -> Tensor:
        return self.model(batch["input_ids"], batch["attention_mask"]).logits.argmax(dim=2)[batch["labels"] != IGNORED]


class Layout(nn.Module):
    """LayoutLM with MiniLM's sizes and weights, and made-up boxes."""

    def __init__(self, tags: int, parts_of_speech: int) -> None:
        super().__init__()
        mini = transformers.AutoModel.from_pretrained(MINI)
        names = "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"
        config = transformers.LayoutLMConfig(num_labels=tags, **{name: getattr(mini.config, name) for name in names})
        self.model = transformers.LayoutLMForTokenClassification(config)
        self.model.layoutlm.load_state_dict(mini.state_dict(), strict=False)

    def loss(self, batch: Batch) -> Tensor:
        left = torch.arange(batch["labels"].shape[1]).expand_as(batch["labels"])
        boxes = torch.stack([left, left * 0, left + 9, left * 0 + 5], dim=2)
        return self.model(batch["input_ids"], boxes, batch["attention_mask"], labels=batch["labels"]).loss


class Row(NamedTuple):
    title: str
    model: Callable[[int, int], Any]
    task: str = "conll"
    sentences: int | None = 4000
    epochs: int = 3
    seeds: int = 3


SCORED = {
    "crf": Row("a CRF; 4,000 sentences", WithCrf),
    "two-heads": Row("a second head, for parts of speech; 4,000 sentences", TwoHeads),
    "pseudo": Row("three quarters of the labels in a second loss; 4,000 sentences", PseudoLabels),
    "small": Row("a softmax head; 300 sentences", Softmax, sentences=300, epochs=20),
    "wnut": Row("a softmax head; WNUT-17", Softmax, "wnut", None, epochs=4, seeds=5),
}
TIMED = {"crf": Row("MiniLM with pytorch-crf", WithCrf), "layout": Row("LayoutLM at MiniLM's size", Layout)}


class Data:
    def __init__(self, row: Row, folder: Path) -> None:
        tokenizer = transformers.AutoTokenizer.from_pretrained(MINI)
        parts = corpora.splits(row.task, folder, row.sentences, parts=2)
        self.labels = sorted({tag for part in parts for sentence in part for tag in sentence.tags})
        self.train, self.dev = (trainer_script.encoded(tokenizer, part, self.labels) for part in parts)
        self.parts_of_speech: list[str] = []
        if row.model is TwoHeads:
            (tagged,) = corpora.splits("conll-pos", folder, row.sentences, parts=1)
            self.parts_of_speech = sorted({tag for sentence in tagged for tag in sentence.tags})
            for own, other in zip(
                self.train, trainer_script.encoded(tokenizer, tagged, self.parts_of_speech), strict=True
            ):
                own["parts_of_speech"] = other["labels"]

    def batches(self, epochs: int, seed: int) -> list[Batch]:
        order = random.Random(seed)
        return [batch for _ in range(epochs) for batch in _padded(order.sample(self.train, len(self.train)))]


def _padded(rows: list[trainer_script.Row]) -> Iterator[Batch]:
    for start in range(0, len(rows), _BATCH_SIZE):
        yield {
            name: nn.utils.rnn.pad_sequence(
                [torch.tensor(row[name]) for row in rows[start : start + _BATCH_SIZE]],
                batch_first=True,
                padding_value=IGNORED if name in ("labels", "parts_of_speech") else 0,
            )
            for name in rows[0]
        }


def _step(model: Any, optimizer: torch.optim.Optimizer, batch: Batch) -> float:
    """Returns its seconds."""
    began = time.perf_counter()
    model.loss(batch).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    return time.perf_counter() - began


def _adam(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(model.train().parameters(), _RATE, weight_decay=0.0, fused=True)


def score(row: Row, select: str, seed: int, folder: Path) -> dict[str, Any]:
    data = Data(row, folder)
    torch.manual_seed(seed)
    model = tabs.speed_up(row.model(len(data.labels), len(data.parts_of_speech)), select)
    optimizer, batches = _adam(model), data.batches(row.epochs, seed)
    for at, batch in enumerate(batches):
        torch.manual_seed(seed * len(batches) + at)  # so that the draws do not shift the next step's dropout
        optimizer.param_groups[0]["lr"] = _RATE * (1 - at / len(batches))
        _step(model, optimizer, batch)
    saved, gold, predicted = tabs.savings(model), [], []
    model.eval()
    for batch in _padded(sorted(data.dev, key=lambda each: len(each["labels"]))):
        is_word = batch["labels"] != IGNORED
        with torch.no_grad():
            for found, tags in ((gold, batch["labels"][is_word]), (predicted, model.tags(batch))):
                found += [[data.labels[tag] for tag in part] for part in tags.split(is_word.sum(dim=1).tolist())]
    real_tokens = sum(int(batch["attention_mask"].sum()) for batch in batches)
    return {"f1": 100 * tabs.evaluate(gold, predicted)["f1"], "trained_share": saved.trained_tokens / real_tokens}


def time_steps(row: Row, folder: Path) -> dict[str, Any]:
    """The plain and the sped-up model take turns on the same batches, from the same partly trained weights."""
    data = Data(row, folder)
    torch.manual_seed(0)
    plain, batches = row.model(len(data.labels), 0), data.batches(1, 0)
    quick = tabs.speed_up(copy.deepcopy(plain))
    sides = {"plain": (plain, _adam(plain)), "quick": (quick, _adam(quick))}
    for batch in batches[: _STEPS_BEFORE_TIMING - 1]:
        _step(*sides["quick"], batch)
    plain.load_state_dict(quick.state_dict())
    timed = batches[_STEPS_BEFORE_TIMING - 1 : _STEPS_BEFORE_TIMING + _TIMED_STEPS]
    turns = [[_step(*side, batch) for side in sides.values()] for batch in timed][1:]  # the first makes Adam's state
    seconds = dict(zip(sides, map(statistics.mean, zip(*turns, strict=True)), strict=True))
    return {"seconds": seconds, "path": tabs.savings(quick).path, "threads": torch.get_num_threads()}


def _saved(pattern: str) -> list[dict[str, Any]]:
    return [json.loads(path.read_text(encoding="utf-8")) for path in sorted(RESULTS.glob(f"{pattern}.json"))]


def scores_table() -> str:
    rows = []
    for name, row in SCORED.items():
        exact, ours = _saved(f"{name}-none-*"), _saved(f"{name}-auto-*")
        means = [statistics.mean(run["f1"] for run in side) for side in (exact, ours)]
        error = math.hypot(*(statistics.stdev(run["f1"] for run in side) / len(side) ** 0.5 for side in (exact, ours)))
        share = statistics.mean(run["trained_share"] for run in ours)
        scores = [f"{means[0]:.2f}", f"{means[1]:.2f}", f"{means[1] - means[0]:+.2f} ± {error:.2f}"]
        rows.append([row.title, str(row.epochs), str(len(ours)), *scores, f"{share:.0%}"])
    header = ["Head and data", "Epochs", "Seeds", 'Dev F1, `select="none"`', "Default", "Difference"]
    return markdown_table([*header, "Tokens in the backward pass"], rows)


def steps_table() -> str:
    rows = []
    for name, row in TIMED.items():
        for plain, quick in (run["seconds"].values() for run in _saved(f"steps-{name}")):
            rows.append([row.title, f"{1000 * plain:,.0f}", f"{1000 * quick:,.0f}", f"{plain / quick:.2f}"])
    return markdown_table(["Model", "Plain, ms a step", "`speed_up(model)`", "Times as fast"], rows)


TABLES = {"own-scores": scores_table, "own-steps": steps_table}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["scores", "steps"])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(SCORED | TIMED))
    parser.add_argument("--corpora", type=Path, required=True)
    parser.add_argument("--select", nargs="+", choices=["none", "auto"], default=["none", "auto"])
    parser.add_argument("--out", type=Path, default=RESULTS)
    given = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    given.out.mkdir(parents=True, exist_ok=True)

    def measure(name: str, function: Callable[..., dict[str, Any]], *arguments: Any) -> None:
        if not (path := given.out / f"{name}.json").exists():
            found = function(*arguments, given.corpora) | {"processor": processor(), "torch": torch.__version__}
            path.write_text(json.dumps(found) + "\n", encoding="utf-8")
            print(name, found, flush=True)

    for name in given.rows or (SCORED if given.kind == "scores" else TIMED):
        if given.kind == "steps":
            measure(f"steps-{name}", time_steps, TIMED[name])
            continue
        for seed in range(SCORED[name].seeds):
            for select in given.select:
                measure(f"{name}-{select}-{seed}", score, SCORED[name], select, seed)


if __name__ == "__main__":
    main()
