"""transformers' own Trainer on our data, as a rival."""

import tempfile
import time
from typing import Any

import transformers

from tabs.data.corpus import Corpus
from tabs.data.splits import Splits
from tabs.models.settings import ModelSettings
from tabs.models.starting import start
from tabs.models.tagger import Tagger
from tabs.reports.scores import score


def student(model: str, splits: Splits, seed: int) -> Tagger:
    transformers.set_seed(seed)
    return start(ModelSettings(model), splits.labels(), splits.train.sentences).tagger


def items(tagger: Tagger, corpus: Corpus) -> list[dict[str, list[int]]]:
    found = []
    for encoded, labels, _ in tagger.examples(corpus.sentences):
        for ids, first_tokens in zip(encoded.tokens, encoded.first_tokens, strict=True):
            by_token, labels = dict(zip(first_tokens.tolist(), labels, strict=False)), labels[len(first_tokens) :]
            found.append({"input_ids": ids.tolist(), "labels": [by_token.get(at, -100) for at in range(len(ids))]})
    return found


def train(tagger: Tagger, splits: Splits, callbacks: list | None = None, **options: Any) -> dict[str, Any]:
    """`options` are TrainingArguments'. Returns the part of metrics.json that a comparison reads."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder, save_strategy="no", disable_tqdm=True, report_to=[], **options
        )
        collator = transformers.DataCollatorForTokenClassification(tagger.student.tokenizer)
        trainer = transformers.Trainer(
            tagger.student.model, arguments, collator, items(tagger, splits.train), callbacks=callbacks
        )
        trainer.remove_callback(transformers.PrinterCallback)
        began = time.perf_counter()
        steps = trainer.train().global_step
        seconds = time.perf_counter() - began

    def scores(corpus: Corpus) -> dict[str, Any]:
        tags, _ = tagger.tag_examples(tagger.examples(corpus.sentences))
        return score([sentence.tags for sentence in corpus], tags, entities=splits.has_entities)

    return {
        "dev": scores(splits.dev),
        "test": splits.test and scores(splits.test),
        "steps": steps,
        "seconds": {"total": seconds, "select": 0.0},
        "entities": splits.has_entities,
    }
