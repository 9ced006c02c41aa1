"""A run that an earlier release began keeps the words and the dev set that its weights were made for."""

import pytest

from tabs import migrations
from tabs.data.corpus import Corpus, ReadOptions, Sentence
from tabs.data.splits.division import read_splits
from tabs.migrations.splits import dividing_for

TEXT = {"text": "Dr. Ada is ada@x.org", "label": [[4, 7, "PER"]]}
BARE = (["so", "Ada", "left"], ["O", "PER", "O"])


@pytest.mark.parametrize(
    ("item", "words", "tags"),
    [
        (TEXT, "Dr . Ada is ada @ x . org", "O O B-PER O O O O O O"),
        (TEXT, "Dr. Ada is ada @ x . org", "O B-PER O O O O O O"),
        (BARE, "so Ada left", "O PER O"),
    ],
    ids=["version 1", "version 2", "bare types"],
)
def test_the_data_is_read_as_it_was_when_the_run_began(item, words, tags):
    fingerprint = Corpus("", [Sentence(words.split(), tags.split())], "", "", "").fingerprint()
    begun_with = migrations.settings({"train_data": fingerprint, "dev_data": fingerprint, "test_data": None})
    splits = read_splits([item], [item], None, ReadOptions(), 0, dividing=dividing_for(begun_with))
    assert (splits.train[0].tokens, splits.train[0].tags) == (words.split(), tags.split())
