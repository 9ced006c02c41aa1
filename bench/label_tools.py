"""`audit`, `rank` and `predict` beside their rivals, on an entity corpus with the tiny BERT; `margins` with MiniLM.

python -m bench.label_tools audit|margins|rank|predict --train F --dev F
"""

import random
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import tabs
from bench.command import print_comparison
from bench.race import MINI
from bench.workloads import TINY_BERT, TRAINED_MODEL
from tabs.data import schemes
from tabs.data.corpus import Sentence
from tabs.data.splits.division import Splits
from tabs.inference.audit import audit
from tabs.inference.rank import rank
from tabs.models.settings import ModelSettings
from tabs.models.tagger import Tagger
from tabs.reports.comparison import Spread
from tabs.selection.settings import SelectionSettings
from tabs.training import loop
from tabs.training.settings import Recipe, TrainingSettings
from tabs.training.setup import Training, set_up


def train(splits: Splits, sentences: list[Sentence], selection: SelectionSettings, seed: int = 0, batch_size: int = 32):
    splits = replace(splits, train=replace(splits.train, sentences=sentences))
    settings = TrainingSettings(batch_size, schedule="linear", seed=seed, fit_head=False, beta2=0.999)
    training = set_up(splits, Recipe(ModelSettings(TINY_BERT), selection, settings))
    loop.run(training)
    return training


def probabilities(tagger: Tagger, sentences: list[Sentence]) -> list[np.ndarray]:
    found = {}
    for batch, _, scores in tagger.scored_batches(tagger.examples(sentences)):
        found |= {
            index: scores[row, batch.words[row]].softmax(dim=1).cpu().numpy()
            for row, index in enumerate(batch.ids.tolist())
        }
    return [found[index] for index in range(len(sentences))]


def with_planted_errors(sentences: list[Sentence], labels: list[str], seed: int) -> tuple[list[Sentence], set[int]]:
    """One entity in 5% of the sentences gets another type. Also returns the places of those sentences."""
    chance, sentences = random.Random(seed), list(sentences)
    kinds = sorted({label[2:] for label in labels} - {""})
    wrong = set(chance.sample([at for at, s in enumerate(sentences) if set(s.tags) != {"O"}], len(sentences) // 20))
    for at in sorted(wrong):
        entities = schemes.spans(sentences[at].tags)
        which = chance.randrange(len(entities))
        entities[which] = entities[which]._replace(type=chance.choice([k for k in kinds if k != entities[which].type]))
        sentences[at] = replace(sentences[at], tags=schemes.spell(entities, len(sentences[at].tags)))
    return sentences, wrong


def audit_orders(training: Training, sentences: list[Sentence]) -> dict[str, list[int]]:
    from_the_model = audit(training.tagger, None, sentences)
    from_training = audit(training.tagger, training.margins.record(training.sentences), sentences)
    return {
        "tabs audit": [item["sentence"] for item in from_training],
        "tabs audit, without what training saw": [item["sentence"] for item in from_the_model],
    }


def compare_margins(splits: Splits) -> list[list[str]]:
    """MiniLM has eight epochs to memorise 150 planted errors in 3,000 sentences. How many are among the first 150?"""
    rows: dict[str, list[str]] = {}
    for seed in range(3):
        sample = random.Random(seed).sample(splits.train.sentences, 3000)
        sentences, wrong = with_planted_errors(sample, splits.labels(), seed)
        small = Splits(
            replace(splits.train, sentences=sentences), replace(splits.dev, sentences=splits.dev.sentences[:200])
        )
        recipe = Recipe(ModelSettings(MINI), SelectionSettings(epochs=8), TrainingSettings(seed=seed))
        training = set_up(small, recipe)
        loop.run(training)
        for name, order in audit_orders(training, sentences).items():
            rows.setdefault(name, []).append(f"{len(wrong.intersection(order[: len(wrong)])) / len(wrong):.1%}")
    return [
        ["Planted errors among the first 150", "Seed 0", "Seed 1", "Seed 2"],
        *([n, *row] for n, row in rows.items()),
    ]


def compare_audit(splits: Splits) -> list[list[str]]:
    """How many of the first 300 listed sentences have a planted error?"""
    from cleanlab.token_classification.rank import get_label_quality_scores

    labels = splits.labels()
    sentences, wrong = with_planted_errors(splits.train.sentences, labels, 0)
    training = train(splits, sentences, SelectionSettings("scanless"))
    held_out: list = [None] * len(sentences)
    for fold in range(3):
        others = [sentence for at, sentence in enumerate(sentences) if at % 3 != fold]
        held_out[fold::3] = probabilities(
            train(splits, others, SelectionSettings("none", 2)).tagger, sentences[fold::3]
        )

    def cleanlab(found: list[np.ndarray]) -> np.ndarray:
        return get_label_quality_scores([[labels.index(tag) for tag in s.tags] for s in sentences], found)[0].argsort()

    orders = audit_orders(training, sentences) | {
        "cleanlab, on the same model": cleanlab(probabilities(training.tagger, sentences)),
        "cleanlab, on three folds of two epochs": cleanlab(held_out),
    }
    rows = [[name, f"{len(wrong.intersection(order[:300])) / 300:.1%}"] for name, order in orders.items()]
    return [["Ranking", "Planted errors among the first 300"], *rows]


def compare_rank(splits: Splits) -> list[list[str]]:
    """From 500 random sentences, label 10,000 more words as each ranking says, and train again."""
    scores: dict[str, list[float]] = {}
    selection = SelectionSettings("none", 4)
    for seed in range(3):
        shuffled = random.Random(seed).sample(splits.train.sentences, len(splits.train.sentences))
        start, pool = shuffled[:500], shuffled[500:]
        tagger = train(splits, start, selection, seed, 8).tagger
        with tempfile.TemporaryDirectory() as folder:
            orders = {"tabs rank": [item["sentence"] for _, item in rank(tagger, Path(folder), pool)]}
        orders["least confidence"] = np.argsort(
            [np.log(found.max(axis=1)).sum() for found in probabilities(tagger, pool)]
        )
        orders["random"] = range(len(pool))
        for name, order in orders.items():
            count = np.searchsorted(np.cumsum([len(pool[at].tokens) for at in order]), 10_000)
            training = train(splits, start + [pool[at] for at in order[:count]], selection, seed, 8)
            scores.setdefault(name, []).append(100 * training.dev.evaluate().scores["f1"])
    return [
        ["Ranking", "Dev F1, three seeds"],
        *([name, "{:.2f} ± {:.2f}".format(*Spread.of(f1))] for name, f1 in scores.items()),
    ]


def compare_predict(splits: Splits) -> list[list[str]]:
    """Words a second on raw text, with the model loaded."""
    import transformers

    sample = random.Random(0).sample(splits.dev.sentences, 256)
    texts, words = [" ".join(s.tokens) for s in sample], sum(len(s.tokens) for s in sample)
    rows = [["Model", "tabs", "pipeline", "pipeline, batches of 32", "pipeline, batches of 32 by length"]]
    with tempfile.TemporaryDirectory() as folder:
        train(splits, splits.train.sentences[:2000], SelectionSettings("none", 1)).tagger.save(Path(folder))
        for name, model in ((TINY_BERT, folder), (TRAINED_MODEL, TRAINED_MODEL)):
            pipeline = transformers.pipeline("token-classification", model, aggregation_strategy="first")
            ways = [
                tabs.load(model).predict,
                pipeline,
                lambda given, run=pipeline: run(given, batch_size=32),
                lambda given, run=pipeline: run(sorted(given, key=len), batch_size=32),
            ]
            rows.append([name])
            for way in ways:
                way(texts[:4])
                start = time.perf_counter()
                way(texts)
                rows[-1].append(f"{words / (time.perf_counter() - start):,.0f}")
    return rows


if __name__ == "__main__":
    print_comparison(
        __doc__, {"audit": compare_audit, "margins": compare_margins, "rank": compare_rank, "predict": compare_predict}
    )
