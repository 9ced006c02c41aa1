import pytest
from datasets import Dataset
from transformers import DataCollatorForTokenClassification

from tests import samples


@pytest.fixture(scope="session")
def collate():
    return DataCollatorForTokenClassification(samples.word_piece_tokenizer())


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """Memory-mapped, with a column that the model does not take. Every tenth sentence cannot be learnt."""
    tokenizer, rows = samples.word_piece_tokenizer(), []
    for at, (words, tags) in enumerate(samples.sentences(100)):
        encoded = tokenizer(words, is_split_into_words=True)
        ids, labels = encoded.word_ids(), [samples.LABELS.index(tag) for tag in tags]
        labels = [
            -100 if word in (None, before) else labels[word] for word, before in zip(ids, [None, *ids], strict=False)
        ]
        if at % 10 == 0:
            encoded, labels = tokenizer(["met"], is_split_into_words=True), [-100, at // 10 % 5, -100]
        rows.append({**encoded, "labels": labels, "id": at})
    folder = tmp_path_factory.mktemp("dataset")
    Dataset.from_list(rows).save_to_disk(folder)
    return Dataset.load_from_disk(folder)
