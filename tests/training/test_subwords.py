"""Every sub-word learns a tag, since transformers' pipeline reads them all."""

import json

import pytest
import tokenizers
import torch
import transformers

import tabs
from tabs.data.corpus import Sentence
from tabs.data.text.word_parts import PARTS, in_parts
from tabs.models.batch import pack
from tabs.models.subwords import WordSplitter
from tabs.models.tagger import Tagger
from tests import samples

pytestmark = pytest.mark.slow
SPELT = {"Dana": "D.", "Bo": "Bo-Ra", "Lima": "Oslo", "Accra": "Oslo"}


def spelt(count, seed):
    return [([SPELT.get(word, word) for word in words], tags) for words, tags in samples.sentences(count, seed)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("subwords")
    base = samples.save_transformer(folder / "base")
    tabs.train(spelt(300, 0), spelt(5, 1), model=base, out=folder / "run", lr=0.01, epochs=4, select="none")
    return folder / "run/model"


@pytest.mark.parametrize("strategy", ["first", "simple"])
def test_the_plain_pipeline_finds_what_predict_finds(model, strategy):
    text = "met D. Eide near Oslo and Bo-Ra"
    found = transformers.pipeline("token-classification", str(model), aggregation_strategy=strategy)(text)
    wanted = ["D. Eide", "Oslo", "Bo-Ra"]
    assert [text[one["start"] : one["end"]] for one in found] == wanted
    assert [one["text"] for one in tabs.load(model).predict(text)["entities"]] == wanted


def test_a_model_that_names_no_splitting_keeps_its_words(model, tmp_path):
    Tagger.load(str(model)).save(tmp_path)
    config, text = json.loads((tmp_path / "config.json").read_text()), "bo@a.org"
    assert tabs.load(tmp_path).predict(text)["tokens"] == [text]
    del config["tabs_splitting"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert tabs.load(tmp_path).predict(text)["tokens"] == ["bo", "@", "a", ".", "org"]
    (tmp_path / "config.json").write_text(json.dumps(config | {"tabs_splitting": "other"}))
    with pytest.raises(ValueError, match="splits words by 'other'"):
        tabs.load(tmp_path)


def test_a_batch_lists_each_later_subword_once_also_across_windows(model):
    tagger, sentences = Tagger.load(str(model)), [["Oslo", "met"], ["Cyril", "saw", "Accra"] * 20, ["Ada"]]
    batch = pack(tagger.examples([Sentence(words, []) for words in sentences]), range(3), torch.device("cpu"))
    assert len(batch.packing.offsets) > 5
    spell = tagger.student.tokenizer.convert_ids_to_tokens
    firsts = iter(spell(batch.tokens[batch.first_tokens]))
    rebuilt = [[next(firsts) for _ in words] for words in sentences]
    for token, row, word in batch.subwords.T.tolist():
        rebuilt[row][word] += spell(int(batch.tokens[token])).removeprefix("##")
    assert rebuilt == sentences


def test_a_words_parts_get_the_ids_of_the_whole_word_where_spaces_count():
    core = tokenizers.ByteLevelBPETokenizer(add_prefix_space=True)
    core.train_from_iterator(["l'Oslo Oslo well-known known - ' x"] * 5, vocab_size=300)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core._tokenizer, add_prefix_space=True)
    parts = in_parts(Sentence(["l'Oslo", "Oslo", "well-known", "-"], []), PARTS).tokens
    (windows,) = WordSplitter(tokenizer, 64).split([parts])
    assert len(windows.first_tokens[0]) == 8
    assert windows.tokens[0].tolist() == tokenizer("l'Oslo Oslo well-known -")["input_ids"]
