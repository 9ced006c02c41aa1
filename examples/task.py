"""The data, model and score that the examples share. Nothing here is about selection."""

import argparse
import json
import time

import torch
from datasets import Dataset
from transformers import AutoModelForTokenClassification, AutoTokenizer, DataCollatorForTokenClassification

import tabs


class Task:
    def __init__(self, parser=None):
        parser = parser or argparse.ArgumentParser()
        parser.add_argument("--train", required=True)
        parser.add_argument("--dev", required=True)
        parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
        parser.add_argument("--epochs", type=int, default=10)
        parser.add_argument("--batch-size", type=int, default=32)
        parser.add_argument("--lr", type=float, default=5e-4)
        parser.add_argument("--out", default="runs/example")
        self.options = options = parser.parse_args()

        train, dev = tabs.read(options.train), tabs.read(options.dev)
        self.tags = sorted(train.tag_counts() | dev.tag_counts())
        self.tokenizer = AutoTokenizer.from_pretrained(options.model, add_prefix_space=True)
        self.collate = DataCollatorForTokenClassification(self.tokenizer)
        self.train, self.dev = self._encode(train.sentences), self._encode(dev.sentences)
        torch.manual_seed(0)
        self.model = AutoModelForTokenClassification.from_pretrained(options.model, num_labels=len(self.tags)).train()
        self._started = time.perf_counter()

    def _encode(self, sentences):
        encoded = self.tokenizer([sentence.tokens for sentence in sentences], is_split_into_words=True)
        labels = []
        for row, sentence in enumerate(sentences):
            words = encoded.word_ids(row)
            firsts = [word if word != before else None for word, before in zip(words, [None, *words], strict=False)]
            labels.append([-100 if word is None else self.tags.index(sentence.tags[word]) for word in firsts])
        return Dataset.from_dict({**encoded, "labels": labels})

    @torch.no_grad()
    def report(self, history=()):
        """Prints the dev F1, the seconds since the model was loaded, and each epoch's sentences."""
        seconds, gold, predicted = time.perf_counter() - self._started, [], []
        self.model.eval()
        for batch in torch.utils.data.DataLoader(self.dev, 32, collate_fn=self.collate):
            guesses = self.model(**batch.to(self.model.device)).logits.argmax(dim=-1)
            for labels, row in zip(batch["labels"], guesses, strict=True):
                gold.append([self.tags[tag] for tag in labels[labels != -100]])
                predicted.append([self.tags[tag] for tag in row[labels != -100]])
        f1 = tabs.evaluate(gold, predicted)["f1"]
        print(json.dumps({"f1": f1, "seconds": seconds, "sentences": [record.sentences for record in history]}))
