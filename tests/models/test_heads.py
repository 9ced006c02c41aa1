import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tabs
from tabs.data import schemes
from tabs.models.heads.costs import edit_distance
from tests.samples import score

LABELS = ["O", "B-X", "I-X"]
MATRIX = torch.tensor([[0, 2.0, 0.5], [1.0, 0, 3.0], [0.25, 1.5, 0]]).double()
masks = st.integers(0, 4).flatmap(
    lambda n: st.lists(st.lists(st.booleans(), min_size=n, max_size=n), min_size=1, max_size=3)
)


def randomised(head, seed=0):
    torch.manual_seed(seed)
    for parameter in head.parameters():
        parameter.data.normal_()
    return head


def is_legal(path):
    tags = [LABELS[tag] for tag in path]
    return schemes.spell(schemes.spans(tags), len(tags)) == tags


def enumerated(head, emissions):
    """Every possible path of one sentence with its score, best first."""
    found = {}
    for path in itertools.product(range(3), repeat=len(emissions)):
        if head.labels and not is_legal(path):
            continue
        total = 0.0
        for at, tag in enumerate(path):
            if isinstance(head, tabs.CRF):
                total += emissions[at, tag] + (
                    head.transitions[path[at - 1], tag] if at else head.start_transitions[tag]
                )
                total += head.end_transitions[tag] * (at == len(path) - 1)
            else:
                earlier, before = torch.tensor([3, 3, *path])[at : at + 2]
                total += head._scores(emissions[at], before, earlier, torch.tensor(False), True).log_softmax(0)[tag]
        found[path] = float(torch.as_tensor(total).detach())
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def example(head, rows):
    mask = torch.tensor(rows, dtype=torch.bool)
    emissions, tags = torch.randn(*mask.shape, 3).to(head.transitions), torch.full(mask.shape, -100)
    emissions[~mask] = torch.nan
    everything = [enumerated(head, row[present]) for row, present in zip(emissions, mask, strict=True)]
    golds = [list(paths)[torch.randint(len(paths), ())] for paths in everything]
    tags[mask] = torch.tensor([tag for gold in golds for tag in gold], dtype=torch.int64)
    return emissions, tags, mask, everything, golds


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["reference", "auto"])
@settings(max_examples=40)
@given(masks, st.booleans(), st.integers(0, 99))
def test_the_crf_matches_enumeration(backend, rows, constrained, seed):
    crf = randomised(tabs.CRF(3, LABELS if constrained else None, backend=backend), seed)
    emissions, tags, mask, everything, golds = example(crf, rows)
    log_z, marginals, best = (
        crf.log_partition(emissions, mask),
        crf.marginals(emissions, mask),
        crf.decode(emissions, mask),
    )
    nll, (paths, scores) = crf.loss(emissions, tags, reduction="none"), crf.n_best(emissions, 5, mask)
    assert (best[~mask] == -100).all()
    assert (marginals[~mask] == 0).all()
    for row, wanted in enumerate(everything):
        values, present, count = torch.tensor(list(wanted.values())), mask[row], min(5, len(wanted))
        torch.testing.assert_close(log_z[row], values.logsumexp(0))
        torch.testing.assert_close(nll[row], values.logsumexp(0) - wanted[golds[row]])
        one_hot = (torch.tensor(list(wanted)).view(len(wanted), int(present.sum()), 1) == torch.arange(3)).float()
        torch.testing.assert_close(marginals[row, present], (values.softmax(0)[:, None, None] * one_hot).sum(0))
        assert tuple(best[row, present].tolist()) == next(iter(wanted))
        assert [tuple(path) for path in paths[row, :count][:, present].tolist()] == list(wanted)[:5]
        torch.testing.assert_close(scores[row], torch.cat([values[:5], torch.full((5 - count,), -torch.inf)]))


def span_error(gold, path):
    gold, path = ([LABELS[tag] for tag in tags] for tags in (gold, path))
    return 1 - score([gold], [path], entities=True)["f1"] if set(gold + path) - {"O"} else 0


def levenshtein(a, b):
    if not a or not b:
        return len(a) + len(b)
    return min(levenshtein(a[1:], b[1:]) + (a[0] != b[0]), levenshtein(a[1:], b) + 1, levenshtein(a, b[1:]) + 1)


COSTS = {
    "hamming": ("hamming", lambda gold, path: sum(a != b for a, b in zip(gold, path, strict=True))),
    "matrix": (MATRIX, lambda gold, path: sum(float(MATRIX[a, b]) for a, b in zip(gold, path, strict=True))),
    "zero-one": ("zero-one", lambda gold, path: gold != path),
    "edit": ("edit", levenshtein),
    "span-f1": ("span-f1", span_error),
    "function": (lambda gold, path: abs(sum(gold) - sum(path)), lambda gold, path: abs(sum(gold) - sum(path))),
}
SEQUENCE_LOSSES = [
    ("perceptron", "hamming"),
    ("global-perceptron", "hamming"),
    *itertools.product(["hinge", "risk"], COSTS),
]


@pytest.mark.slow
@pytest.mark.parametrize("head_type", [tabs.CRF, tabs.Autoregressive])
@pytest.mark.parametrize(("kind", "cost"), SEQUENCE_LOSSES)
@settings(max_examples=10)
@given(masks, st.integers(0, 99))
def test_sequence_losses_match_enumeration(head_type, kind, cost, rows, seed):
    head = randomised(head_type(3, LABELS).double(), seed)
    emissions, tags, _, everything, golds = example(head, rows)
    losses = head.loss(emissions, tags, kind=kind, reduction="none", cost=COSTS[cost][0], n_best=81)
    for loss, paths, gold in zip(losses, everything, golds, strict=True):
        leads = torch.tensor([value - paths[gold] for value in paths.values()], dtype=torch.float64)
        costs = torch.tensor([COSTS[cost][1](gold, path) for path in paths], dtype=torch.float64)
        wanted = {
            "perceptron": leads.max(),
            "global-perceptron": leads.relu().sum(),
            "hinge": (leads + costs).max(),
            "risk": leads.softmax(0) @ costs,
        }
        torch.testing.assert_close(loss, wanted[kind])


@settings(max_examples=30)
@given(masks, st.integers(0, 99))
def test_the_autoregressive_head_matches_enumeration(rows, seed):
    head = randomised(tabs.Autoregressive(3, LABELS, beam=81).double(), seed)
    emissions, tags, mask, everything, golds = example(head, rows)
    best, losses = head.decode(emissions, mask), head.loss(emissions, tags, reduction="none")
    head.beam = 1
    assert torch.equal(head.decode(emissions, mask)[mask], head.marginals(emissions, mask).argmax(dim=2)[mask])
    for row, paths in enumerate(everything):
        assert float(torch.tensor(list(paths.values())).exp().sum()) == pytest.approx(1)
        assert tuple(best[row, mask[row]].tolist()) == next(iter(paths))
        assert losses[row].item() == pytest.approx(-paths[golds[row]])


def test_token_losses_by_hand():
    emissions, tags, head = torch.tensor([[[2.0, 1.5, -1], [0, 0, 0]]]), torch.tensor([[0, -100]]), tabs.Softmax(3)
    assert head.loss(emissions, tags) == pytest.approx(-emissions[0, 0].log_softmax(0)[0])
    assert head.loss(emissions, tags, kind="token-hinge") == 0.5
    assert head.loss(emissions, tags, kind="cost-hinge", cost=MATRIX) == 1.5


@pytest.mark.parametrize(
    ("head_type", "kind"),
    [(head, kind) for head in (tabs.Softmax, tabs.CRF, tabs.Autoregressive) for kind in head.losses],
)
def test_gradcheck(head_type, kind):
    head = randomised(head_type(3, LABELS).double())
    emissions = torch.randn(3, 4, 3, dtype=torch.float64, requires_grad=True)
    tags = torch.tensor([[-100, 1, -100, 2], [0, 1, 2, 0], [-100] * 4])
    # gradcheck nudges its inputs in place, so the parameters need not be passed on.
    inputs = (emissions, *head.parameters())
    assert torch.autograd.gradcheck(
        lambda *_: head.loss(emissions, tags, kind=kind, reduction="none"), inputs, fast_mode=True
    )


@pytest.mark.parametrize("num_tags", [9, 45])
def test_the_crf_equals_pytorch_crf(num_tags):
    theirs, ours = randomised(pytest.importorskip("torchcrf").CRF(num_tags, batch_first=True)), tabs.CRF(num_tags)
    ours.load_state_dict(theirs.state_dict())
    emissions, tags = torch.randn(32, 20, num_tags, requires_grad=True), torch.randint(num_tags, (32, 20))
    mask = torch.arange(20) < torch.randint(1, 21, (32, 1))
    for reduction in ("none", "sum", "mean", "token_mean"):
        torch.testing.assert_close(
            ours.loss(emissions, tags, mask, reduction=reduction), -theirs(emissions, tags, mask, reduction)
        )
    torch.testing.assert_close(
        torch.autograd.grad(ours.loss(emissions, tags, mask, reduction="mean"), [emissions, *ours.parameters()]),
        torch.autograd.grad(-theirs(emissions, tags, mask, "mean"), [emissions, *theirs.parameters()]),
    )
    assert [row[row >= 0].tolist() for row in ours.decode(emissions, mask)] == theirs.decode(emissions, mask)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_input_is_summed_in_float32(dtype):
    crf = randomised(tabs.CRF(9))
    emissions, tags = (50 * torch.randn(2, 3000, 9)).to(dtype).requires_grad_(), torch.randint(9, (2, 3000))
    loss = crf.loss(emissions, tags)
    loss.backward()
    assert loss == crf.loss(emissions.float(), tags) > 65504
    assert emissions.grad.dtype == dtype


@pytest.mark.parametrize("scheme", schemes.SCHEMES)
def test_constraints_allow_exactly_the_schemes_sequences(scheme):
    labels = ["O", *(f"{prefix}-{kind}" for prefix in sorted(set(schemes.SCHEMES[scheme]) - {""}) for kind in "XY")]
    paths, scores = tabs.CRF(len(labels), labels, scheme).n_best(torch.zeros(1, 3, len(labels)), 200)
    possible = {tuple(labels[tag] for tag in path) for path in paths[scores == 0].tolist()}
    assert possible == {
        tuple(schemes.spell(schemes.spans(tags), 3, scheme)) for tags in itertools.product(labels, repeat=3)
    }


def test_the_oracle_is_best_for_entity_f1_after_any_prefix():
    head = tabs.Autoregressive(3, LABELS)
    legal = [path for path in itertools.product(range(3), repeat=4) if is_legal(path)]
    errors = {(gold, path): span_error(gold, path) for gold in legal for path in legal}
    for gold, prefix in itertools.product(legal, {path[:length] for path in legal for length in (1, 2, 3)}):
        path = list(prefix)
        for tag in gold[len(prefix) :]:
            path.append(int(head.oracle(torch.tensor(tag), torch.tensor(path[-1]))))
        assert errors[gold, tuple(path)] == min(
            errors[gold, other] for other in legal if other[: len(prefix)] == prefix
        )


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), max_size=6))
def test_edit_distance(pairs):
    gold, path = [a for a, _ in pairs], [b for _, b in pairs]
    assert edit_distance(gold, path) == levenshtein(gold, path)


@pytest.mark.parametrize(
    ("head", "options", "message"),
    [
        (tabs.Softmax(3), {"kind": "nll"}, "'nll' does not fit the Softmax head, which takes cross-entropy"),
        (tabs.CRF(3, LABELS), {}, "sentence 0 go from O to I-X at position 2, which IOB2 forbids"),
        (tabs.CRF(3, LABELS), {"kind": "risk"}, "from O to I-X"),
        (tabs.CRF(3, LABELS), {"kind": "global-perceptron"}, "from O to I-X"),
        (tabs.Autoregressive(3, LABELS), {}, "from O to I-X"),
        (tabs.CRF(3), {"kind": "hinge", "cost": torch.ones(2, 3)}, r"must have shape \[3, 3\], got \[2, 3\]"),
        (tabs.CRF(3), {"kind": "hinge", "cost": torch.ones(3, 3)}, r"0 for the right tag; cost\[0, 0\] is 1"),
        (tabs.CRF(3), {"kind": "hinge", "cost": -MATRIX}, r"cost\[0, 1\] is -2"),
        (tabs.CRF(3), {"kind": "risk", "cost": "span-f1"}, "needs entity tags"),
        (tabs.Softmax(3), {"kind": "cost-hinge", "cost": "edit"}, "needs a cost for each token"),
        (tabs.CRF(4), {}, r"emissions must have shape \[batch, length, 4\]"),
        (tabs.CRF(3), {"tags": torch.tensor([[0, 1, 3]])}, "tags must be from 0 to 2, or -100; got 3"),
        (tabs.CRF(3), {"mask": torch.ones(3, 1)}, r"mask must have shape \[1, 3\]"),
    ],
)
def test_what_does_not_fit_is_named(head, options, message):
    with pytest.raises(ValueError, match=message):
        head.loss(torch.zeros(1, 3, 3), **{"tags": torch.tensor([[0, -100, 2]])} | options)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "token_mean"])
@pytest.mark.parametrize("masked", [False, True])
def test_calling_the_crf_gives_what_pytorch_crf_does(reduction, masked):
    theirs, ours = randomised(pytest.importorskip("torchcrf").CRF(5, True)), tabs.CRF(5, True)
    ours.load_state_dict(theirs.state_dict())
    emissions, tags = torch.randn(3, 6, 5, requires_grad=True), torch.randint(5, (3, 6))
    mask = torch.arange(6) < torch.tensor([[6], [1], [4]]) if masked else None
    wanted, found = (
        theirs(emissions, tags, mask, reduction),
        ours(emissions, tags, mask.byte() if masked else None, reduction),
    )
    torch.testing.assert_close(found, wanted)
    weights = torch.randn_like(wanted)
    torch.testing.assert_close(
        torch.autograd.grad(found, [emissions, *ours.parameters()], weights),
        torch.autograd.grad(wanted, [emissions, *theirs.parameters()], weights),
    )


@pytest.mark.filterwarnings("error")
def test_a_crf_never_reads_the_length_first_in_silence():
    for refused in (lambda: tabs.CRF(3, batch_first=False), lambda: tabs.CRF(3, False)):
        with pytest.raises(ValueError, match="batch_first=False is not supported"):
            refused()
    batch = torch.randn(2, 4, 3), torch.zeros(2, 4).long()
    with pytest.warns(UserWarning, match="batch_first=True to confirm"):
        assert tabs.CRF(3)(*batch) == tabs.CRF(3, batch_first=True)(*batch)


@pytest.mark.parametrize("reduction", ["sum", "mean", "token_mean"])
@pytest.mark.parametrize("mask_type", [None, torch.bool, torch.int64])
@pytest.mark.parametrize("labels", [None, ["O", "B-X", "I-X"]])
def test_the_fused_loss_is_the_references(reduction, mask_type, labels, monkeypatch):
    pytest.importorskip("tabs_kernels.native", exc_type=ImportError)
    torch.manual_seed(0)
    crf, emissions, tags = tabs.CRF(3, labels, batch_first=True), torch.randn(40, 9, 3), torch.randint(2, (40, 9))
    for parameter in crf.parameters():
        torch.nn.init.normal_(parameter)
    tags[torch.rand(40, 9) < 0.2], tags[7] = -100, -100
    mask = None if mask_type is None else (torch.rand(40, 9) < 0.8).to(mask_type)
    leaves = [emissions.requires_grad_(), *crf.parameters()]

    def results():
        losses = 3 * crf.loss(emissions, tags, mask, reduction=reduction), crf(emissions, tags, mask, reduction)
        with torch.no_grad():
            without_gradients = crf.loss(emissions, tags, mask, reduction=reduction)
        batched = torch.autograd.grad(losses[0], leaves, torch.tensor([1.0, 2.0]), True, is_grads_batched=True)
        return losses, without_gradients, batched, [torch.autograd.grad(-loss, leaves) for loss in losses]

    crf.backend = "reference"
    wanted = results()
    crf.backend = "cpu"
    monkeypatch.setattr(tabs.CRF, "_losses", None)  # the general way
    monkeypatch.setattr(torch, "empty_like", lambda like: torch.full_like(like, torch.nan))
    torch.testing.assert_close(results(), wanted, atol=1e-4, rtol=1e-5)
