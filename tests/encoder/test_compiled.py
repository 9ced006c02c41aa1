import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from tabs.data.corpus import Sentence
from tabs.encoder import compiled
from tabs.models.batch import pack
from tabs.models.tagger import Tagger
from tabs.models.transformer import TransformerStudent
from tabs_kernels.encoder import Packing
from tests import samples
from tests.encoder.twins import PACKED_FAMILIES, plain_model


@pytest.fixture
def graphs(monkeypatch):
    """Traces the forward and the backward pass as torch.compile does, and runs them without making kernels."""
    counter, real = CompileCounterWithBackend("aot_eager"), torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, mode, **options: real(function, backend=counter, **options))
    torch.compiler.reset()
    compiled._compiled.cache_clear()
    yield counter
    compiled._compiled.cache_clear()


def gradients(tagger, batch):
    scores = tagger.scores(tagger(batch))
    loss = tagger.head.loss(scores, batch.labels)
    return torch.autograd.grad(loss, [each for each in tagger.parameters() if each.requires_grad])


@pytest.mark.slow
@pytest.mark.parametrize("family", ["bert", *PACKED_FAMILIES])
def test_batches_of_like_size_share_a_graph_and_keep_their_gradients(graphs, monkeypatch, family):
    tagger = Tagger(TransformerStudent(plain_model(family), samples.word_piece_tokenizer())).train()
    examples = tagger.examples([Sentence(*pair) for pair in samples.sentences(30)])
    tagger.student.freeze_unused_words([example.encoded for example in examples])
    batches = [pack(examples, range(first, first + size), tagger.device) for first, size in ((0, 5), (5, 8), (13, 7))]
    assert len({batch.packing.rows for batch in batches}) == 3
    wanted = [gradients(tagger, batch) for batch in batches]
    monkeypatch.setenv("TABS_COMPILE", "1")
    torch.testing.assert_close([gradients(tagger, batch) for batch in batches], wanted, rtol=1e-4, atol=1e-4)
    assert graphs.frame_count == 1


def test_an_epoch_of_sentences_like_conlls_has_at_most_twelve_shapes():
    lengths = torch.from_numpy(4 + np.random.default_rng(0).gamma(1.6, 10, 14_041).round()).long()
    offsets = (torch.nn.functional.pad(batch.cumsum(0), (1, 0)) for batch in lengths.split(32))
    packings = [Packing(each, each).in_fixed_shape() for each in offsets]
    assert len({tuple(part.shape for part in packing.grid) for packing in packings}) <= 12
