import pytest
import torch

from tabs.data.corpus import Sentence
from tabs.models.batch import pack
from tabs.models.initialization import start
from tabs.models.settings import BiLSTMSettings, ModelSettings
from tabs.selection.distributed import World
from tabs.selection.scorer import Doubts
from tabs.training.cropping import Crops

WORDS = list("abcdefghijklmnopqrst")


class Cropping:
    def __init__(self, *all_tags):
        sentences = [Sentence(WORDS[: len(tags)], tags, 1) for tags in all_tags]
        tagger = start(ModelSettings("bilstm", BiLSTMSettings(4, 4, 1)), ["O", "B-X", "I-X"], sentences).tagger
        self.examples = tagger.examples(sentences)
        self.crops = Crops(tagger, sentences, self.examples, enabled=True)

    def spans_after(self, doubts):
        """`doubts` gives the doubted places in each sentence, as the batch held it."""
        doubted = torch.tensor([[at in places for at in range(20)] for places in doubts.values()])
        self.crops.update(pack(self.examples, list(doubts), torch.device("cpu")), Doubts(words=doubted))
        self.crops.end_epoch(World())
        self.examples = self.crops.examples(list(range(len(self.examples))))
        assert all(len(example.labels) == len(example.encoded) for example in self.examples)
        return [(example.start, example.start + len(example.labels)) for example in self.examples]


def test_a_crop_holds_the_doubts_and_their_context_and_follows_them():
    crops = Cropping(*[["O"] * 20] * 3, ["O"] * 7)
    assert crops.spans_after({0: [8, 10], 1: [0], 2: [], 3: [6]}) == [(4, 15), (0, 5), (0, 20), (2, 7)]
    assert crops.examples[0].encoded.tokens[0].tolist() == crops.examples[2].encoded.tokens[0][4:15].tolist()
    assert crops.spans_after({0: [10], 3: []}) == [(10, 19), (0, 5), (0, 20), (0, 7)]


def test_no_entity_is_cut():
    entity = ["B-X", "I-X", "I-X"]
    crops = Cropping(["O"] * 4 + entity + ["O"] * 6 + entity + ["O"] * 4)
    assert crops.spans_after({0: [9]}) == [(4, 16)]
    assert crops.examples[0].labels == [1, 2, 2, 0, 0, 0, 0, 0, 0, 1, 2, 2]


@pytest.mark.slow
def test_no_crop_changes_what_scanless_trains_on_and_nothing_else(tabs_command, data, bilstm, tmp_path):
    def weights(*flags):
        out = ["--out", tmp_path / "run", "--overwrite"]
        assert tabs_command("train", *data, *bilstm, "--epochs", 6, *out, *flags).status == 0
        return (tmp_path / "run" / "model" / "model.safetensors").read_bytes()

    assert weights("--select", "scanless") != weights("--select", "scanless", "--no-crop")
    assert weights("--select", "paper") == weights("--select", "paper", "--no-crop")
