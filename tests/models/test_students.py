import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from tabs.data.corpus import Sentence
from tabs.encoder.matmul import spare_rows
from tabs.errors import InputError
from tabs.models.batch import pack
from tabs.models.initialization import start
from tabs.models.settings import BiLSTMSettings, ModelSettings
from tabs.models.subwords import WordSplitter
from tabs.models.tagger import Tagger
from tabs_kernels import encoder
from tests import samples

SENTENCES = [Sentence(*pair) for pair in samples.sentences(6)]
TOKENIZER = samples.word_piece_tokenizer()


def started(settings, labels=samples.LABELS, sentences=SENTENCES):
    return start(settings, labels, sentences).tagger.eval()


def create(kind, folder, **options):
    if kind == "bilstm":
        return started(ModelSettings("bilstm", BiLSTMSettings(8, 8, 2, 0.1, 4)))
    return started(ModelSettings(samples.save_transformer(folder, kind, **options)))


def batch_of(tagger, sentences=SENTENCES):
    return pack(tagger.examples(sentences), range(len(sentences)), tagger.device)


def scores(tagger, sentences):
    return tagger.scores(tagger(batch_of(tagger, sentences)))


@given(
    st.lists(st.sampled_from(["met", "Oslo", "\u200b", "", "x" * 40, "a.b", "猫"]), min_size=1, max_size=40),
    st.integers(3, 30),
)
def test_every_word_keeps_its_first_piece(words, positions):
    (windows,) = WordSplitter(TOKENIZER, positions).split([words])
    read = np.concatenate([ids[at] for ids, at in zip(windows.tokens, windows.first_tokens, strict=True)])
    assert read.tolist() == [(TOKENIZER.encode(word, add_special_tokens=False) or [0])[0] for word in words]
    assert all(len(ids) <= positions and (ids[0], ids[-1]) == (2, 3) for ids in windows.tokens)


@pytest.mark.parametrize("architecture", samples.ARCHITECTURES)
def test_scores_are_the_models_own_at_each_first_piece(architecture, tmp_path):
    tagger, words = create(architecture, tmp_path), ["met", "Oslo", "Cyril", "and"]
    encoded = TOKENIZER(words, is_split_into_words=True, return_tensors="pt")
    wanted = tagger.student.model(**encoded).logits[0, [encoded.word_ids().index(at) for at in range(4)]]
    torch.testing.assert_close(scores(tagger, [Sentence(words, [])])[0], wanted)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "config"),
    [(name, {}) for name in ("bert", "camembert", "electra", "roberta", "xlm-roberta", "distilbert")]
    + [("bert", {"gradient_checkpointing": True}), ("bert", {"is_decoder": True}), ("bert", {"hidden_act": "relu"})],
)
@pytest.mark.parametrize("with_c", [True, False])
def test_a_packed_batch_has_the_models_own_gradients(architecture, config, with_c, tmp_path, monkeypatch):
    if not with_c:
        monkeypatch.setitem(encoder.api._BACKENDS._loaded, "cpu", "not built")
    file = Path(samples.save_transformer(tmp_path, architecture)) / "config.json"
    no_dropout = {name: 0.0 for name in json.loads(file.read_text()) if "dropout" in name}
    file.write_text(json.dumps(json.loads(file.read_text()) | no_dropout | config))
    tagger = started(ModelSettings(str(file.parent))).train()
    student, batch = tagger.student, batch_of(tagger)
    _, inputs = student.for_export(batch)
    assert not inputs["attention_mask"].all()
    own = student.train().model(**inputs).logits
    ours, wanted = scores(tagger, SENTENCES)[batch.words], own[inputs["attention_mask"].bool()][batch.first_tokens]
    torch.testing.assert_close(ours, wanted)
    gradients = []
    for each in (ours, wanted):
        student.zero_grad()
        each.square().mean().backward()  # transformers 4 checkpoints in a way that autograd.grad refuses
        gradients.append([parameter.grad.clone() for parameter in student.parameters()])
    torch.testing.assert_close(*gradients)


def test_the_last_layer_of_a_bert_works_on_words_alone(tmp_path, monkeypatch):
    tagger, rows = create("bert", tmp_path), []
    scores(tagger, SENTENCES)  # the first call tries the paths
    monkeypatch.setattr(encoder, "gelu", lambda values: rows.append(len(values)) or values)
    scores(tagger, SENTENCES)
    batch = batch_of(tagger)
    words = len(batch.first_tokens)
    assert rows == [words + spare_rows(words, torch.ones(1))] < [len(batch.tokens)]


@pytest.mark.parametrize("kind", ["bilstm", "bert", "roberta"])
def test_a_forward_pass_reads_no_value_on_the_host(kind, tmp_path):
    tagger = create(kind, tmp_path).train().to("meta")  # where reading a value raises
    assert scores(tagger, SENTENCES).shape == (*batch_of(tagger).labels.shape, 5)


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
        optimizer, batch = torch.optim.Adam(tagger.train().parameters(), 1e-2), batch_of(tagger)
        for _ in range(3):
            tagger.head.loss(tagger.scores(tagger(batch)), batch.labels).backward()
            optimizer.step()
        tagger.save(tmp_path / "out")
        model = transformers.AutoModelForTokenClassification.from_pretrained(tmp_path / "out")
        saved.append((model.state_dict(), scores(tagger.eval(), [Sentence(["Quizzical", "Oslo"], [])])))
    torch.testing.assert_close(*saved)


def test_a_head_is_kept_only_if_it_knows_the_tags(tmp_path):
    folder, original = samples.save_transformer(tmp_path), samples.small_transformer().classifier.weight
    kept = started(ModelSettings(folder), ["O", "B-PER"], [])
    assert kept.labels == samples.LABELS
    assert torch.equal(kept.student.classifier.weight, original)
    assert not torch.equal(started(ModelSettings(folder), list("VWXYZ"), []).student.classifier.weight, original)


def test_byte_level_words_start_with_a_space(tmp_path):
    vocabulary = {piece: at for at, piece in enumerate(["<s>", "<pad>", "</s>", "<unk>", "<mask>", "Ġ", "a", "Ġa"])}
    samples.small_transformer("roberta").save_pretrained(tmp_path)
    (tmp_path / "vocab.json").write_text(json.dumps(vocabulary))
    (tmp_path / "merges.txt").write_text("#version: 0.2\nĠ a\n", encoding="utf-8")
    (windows,) = Tagger.load(str(tmp_path)).student.encode([["a", "a"]])
    assert windows.tokens[0].tolist() == [0, 7, 7, 2]


def test_the_papers_bilstm_has_its_stated_size():
    words = [Sentence([chr(0x4E00 + at % 200) + chr(0x4E00 + at // 200)], []) for at in range(27_000)]
    tagger = started(ModelSettings("bilstm"), samples.LABELS, words)
    assert round(sum(parameter.numel() for parameter in tagger.parameters()) / 1e6) == 28
