import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from tabs.data.corpus import Sentence
from tabs.errors import InputError
from tabs.models.settings import BiLSTMSettings, ModelSettings
from tabs.models.subwords import WordSplitter
from tabs.models.tagger import Tagger
from tests import samples

SENTENCES = [Sentence(*pair) for pair in samples.sentences(6)]
TOKENIZER = samples.word_piece_tokenizer()


def create(kind, folder, **options):
    if kind == "bilstm":
        return Tagger.create(ModelSettings("bilstm", BiLSTMSettings(8, 8, 2, 0.1, 4)), samples.LABELS, SENTENCES).eval()
    return Tagger.create(
        ModelSettings(samples.save_transformer(folder, kind, **options)), samples.LABELS, SENTENCES
    ).eval()


def scores(tagger, sentences):
    return tagger(**tagger.collate(tagger.examples(sentences)))


@given(
    st.lists(st.sampled_from(["met", "Oslo", "\u200b", "", "x" * 40, "a.b", "猫"]), min_size=1, max_size=40),
    st.integers(3, 30),
)
def test_every_word_keeps_its_first_piece(words, positions):
    (windows,) = WordSplitter(TOKENIZER, positions).split([words])
    read = np.concatenate([ids[at] for ids, at in zip(windows.ids, windows.first_pieces, strict=True)])
    assert read.tolist() == [(TOKENIZER.encode(word, add_special_tokens=False) or [0])[0] for word in words]
    assert all(len(ids) <= positions and (ids[0], ids[-1]) == (2, 3) for ids in windows.ids)


@pytest.mark.parametrize("architecture", samples.ARCHITECTURES)
def test_scores_are_the_models_own_at_each_first_piece(architecture, tmp_path):
    tagger, words = create(architecture, tmp_path), ["met", "Oslo", "Cyril", "and"]
    encoded = TOKENIZER(words, is_split_into_words=True, return_tensors="pt")
    wanted = tagger.student.model(**encoded).logits[0, [encoded.word_ids().index(at) for at in range(4)]]
    torch.testing.assert_close(scores(tagger, [Sentence(words, [])])[0], wanted)


@pytest.mark.parametrize(
    ("architecture", "config"),
    [(name, {}) for name in ("bert", "camembert", "electra", "roberta", "xlm-roberta", "distilbert")]
    + [("bert", {"gradient_checkpointing": True}), ("bert", {"is_decoder": True})],
)
def test_a_padded_batch_has_the_models_own_gradients(architecture, config, tmp_path):
    file = Path(samples.save_transformer(tmp_path, architecture)) / "config.json"
    no_dropout = {name: 0.0 for name in json.loads(file.read_text()) if "dropout" in name}
    file.write_text(json.dumps(json.loads(file.read_text()) | no_dropout | config))
    student = Tagger.create(ModelSettings(str(file.parent)), samples.LABELS, SENTENCES).student.train()
    batch = student.collate(student.encode([sentence.tokens for sentence in SENTENCES]))
    assert not batch["attention_mask"].all()
    own = student.model(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"]).logits
    ours, wanted = student(**batch), own.flatten(0, 1)[batch["first_pieces"][batch["word_numbers"]]]
    torch.testing.assert_close(ours, wanted)
    gradients = []
    for each in (ours, wanted):
        student.zero_grad()
        each.square().mean().backward()  # transformers 4 checkpoints in a way that autograd.grad refuses
        gradients.append([parameter.grad.clone() for parameter in student.parameters()])
    torch.testing.assert_close(*gradients)


def test_the_last_layer_of_a_bert_works_on_words_alone(tmp_path):
    tagger, rows = create("bert", tmp_path), []
    last = tagger.student.model.bert.encoder.layer[-1].intermediate
    last.register_forward_hook(lambda _, given, __: rows.append(given[0].shape[:2].numel()))
    scores(tagger, SENTENCES)
    assert rows == [sum(len(sentence.tokens) for sentence in SENTENCES)]


@pytest.mark.parametrize("kind", ["bilstm", "bert", "roberta"])
def test_a_forward_pass_reads_no_value_on_the_host(kind, tmp_path):
    if kind != "bilstm" and transformers.__version__.startswith("4."):
        pytest.skip("transformers 4 looks for padding in every mask")
    tagger = create(kind, tmp_path).train().to("meta")  # where reading a value raises
    batch = tagger.collate(tagger.examples(SENTENCES))
    labels = batch.pop("labels")
    assert tagger.student(**batch).shape == (*labels.shape, 5)


@pytest.mark.parametrize("kind", ["bilstm", "bert", "roberta"])
def test_neighbours_in_a_batch_change_nothing_and_long_sentences_are_whole(kind, tmp_path):
    tagger, short, long = create(kind, tmp_path), SENTENCES[0], Sentence(["Cyril", "met"] * 150, [])
    together = scores(tagger, [long, short])
    assert together.shape == (2, 300, 5)
    torch.testing.assert_close(together[1, : len(short.tokens)], scores(tagger, [short])[0])


@pytest.mark.parametrize("kind", ["bilstm", "bert"])
def test_a_saved_model_gives_the_same_scores(kind, tmp_path):
    tagger = create(kind, tmp_path / "base")
    tagger.save(tmp_path / "run" / "model")
    assert torch.equal(scores(Tagger.load(str(tmp_path / "run")), SENTENCES), scores(tagger, SENTENCES))


def test_a_newer_format_is_refused(tmp_path):
    create("bilstm", None).save(tmp_path)
    config = tmp_path / "bilstm.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="format version 99 is newer"):
        Tagger.load(str(tmp_path))


def test_training_only_the_used_rows_gives_the_same_model(tmp_path):
    saved = []
    for frozen in (False, True):
        tagger = create("bert", tmp_path / "base")
        examples = tagger.examples(SENTENCES)
        if frozen:
            tagger.student.freeze_unused_words([example.encoded for example in examples])
        optimizer, batch = torch.optim.Adam(tagger.train().parameters(), 1e-2), tagger.collate(examples)
        for _ in range(3):
            tagger(**batch, loss=tagger.head.loss).backward()
            optimizer.step()
        tagger.save(tmp_path / "out")
        model = transformers.AutoModelForTokenClassification.from_pretrained(tmp_path / "out")
        saved.append((model.state_dict(), scores(tagger.eval(), [Sentence(["Quizzical", "Oslo"], [])])))
    torch.testing.assert_close(*saved)


def test_a_head_is_kept_only_if_it_knows_the_tags(tmp_path):
    folder, original = samples.save_transformer(tmp_path), samples.small_transformer().classifier.weight
    kept = Tagger.create(ModelSettings(folder), ["O", "B-PER"], [])
    assert kept.labels == samples.LABELS
    assert torch.equal(kept.student.classifier.weight, original)
    assert not torch.equal(Tagger.create(ModelSettings(folder), list("VWXYZ"), []).student.classifier.weight, original)


def test_byte_level_words_start_with_a_space(tmp_path):
    vocabulary = {piece: at for at, piece in enumerate(["<s>", "<pad>", "</s>", "<unk>", "<mask>", "Ġ", "a", "Ġa"])}
    samples.small_transformer("roberta").save_pretrained(tmp_path)
    (tmp_path / "vocab.json").write_text(json.dumps(vocabulary))
    (tmp_path / "merges.txt").write_text("#version: 0.2\nĠ a\n", encoding="utf-8")
    (windows,) = Tagger.load(str(tmp_path)).student.encode([["a", "a"]])
    assert windows.ids[0].tolist() == [0, 7, 7, 2]


def test_the_papers_bilstm_has_its_stated_size():
    words = [Sentence([chr(0x4E00 + at % 200) + chr(0x4E00 + at // 200)], []) for at in range(27_000)]
    tagger = Tagger.create(ModelSettings("bilstm"), samples.LABELS, words)
    assert round(sum(parameter.numel() for parameter in tagger.parameters()) / 1e6) == 28
