import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tabs_kernels import encoder
from tabs_kernels.encoder import Distances, Heads, Packing, mixed_precision, plain_torch, variable_length

native = pytest.importorskip("tabs_kernels.native", exc_type=ImportError)
each_isa = pytest.mark.parametrize("isa", native.INSTRUCTION_SETS)
dtypes = st.sampled_from([torch.float32, torch.bfloat16])


def packing_of(lengths):
    offsets = torch.tensor([0, *lengths]).cumsum(0)
    return Packing(offsets, offsets)


def heads_of(count, width, **others):
    return Heads(count, count, width, width**-0.5)._replace(**others)


def assert_same(ours, wanted, inputs):
    """Results and gradients. `wanted` was computed in float64, so ours may be off by their own rounding alone."""
    slope = torch.randn(ours.shape).bfloat16()
    found, exact = ([y, *torch.autograd.grad(y, inputs, slope.to(y.dtype))] for y in (ours, wanted))
    for one, other in zip(found, exact, strict=True):
        unit = 2**-7 if one.dtype == torch.bfloat16 else 2**-20
        torch.testing.assert_close(
            one.double(), other.double(), rtol=unit, atol=2**-17 * max(1, other.abs().max().item())
        )


@st.composite
def attention_calls(draw, longest, widths):
    """Lengths, heads, and how many places share a bucket of distances, or None."""
    lengths = draw(st.lists(st.integers(1, 20) | st.integers(1, longest), min_size=1, max_size=9))
    heads = heads_of(draw(st.integers(1, 3)), draw(st.sampled_from(widths)))
    heads = heads._replace(scale=heads.scale * draw(st.sampled_from([1, 0.5])))
    if (coarseness := draw(st.sampled_from([None, None, 1, 5, 90]))) is None:
        limits = {"is_causal": draw(st.booleans()), "reach": draw(st.sampled_from([None, 1, 4, 65]))}
        heads = heads._replace(query_count=heads.query_count * draw(st.integers(1, 2)), **limits)
    return lengths, heads, coarseness


def assert_attends_as_defined(attention, lengths, heads, coarseness, dtype=torch.float32):
    torch.manual_seed(0)
    qkv = 2 * torch.randn(sum(lengths) + lengths[0] % 3, (heads.query_count + 2 * heads.key_count) * heads.width)
    inputs, distances = [qkv.to(dtype).requires_grad_()], None
    if coarseness:
        buckets = torch.arange(2 * max(lengths) - 1) // coarseness
        distances = Distances(
            buckets, torch.randn(buckets[-1] + 1, 2 * heads.query_count * heads.width, requires_grad=True)
        )
        inputs.append(distances.vectors)
    ours = attention(inputs[0], packing_of(lengths), heads, distances)
    assert_same(ours, window_by_window(inputs[0].double(), lengths, heads, distances), inputs)
    return ours


@pytest.mark.slow
@each_isa
@settings(max_examples=60)
@given(attention_calls(230, [16, 48, 64, 112]), dtypes)
def test_attention_is_as_defined(isa, call, dtype):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TABS_CPU_ISA", isa)
        assert "_Attention" in assert_attends_as_defined(encoder.attention, *call, dtype).grad_fn.name()


@each_isa
def test_attention_drops_the_same_weights_in_both_passes(isa, monkeypatch):
    monkeypatch.setenv("TABS_CPU_ISA", isa)
    torch.manual_seed(0)
    queries, keys, values = torch.randn(3, 48, 48)
    qkv = torch.cat([queries, keys, values], dim=1).requires_grad_()

    def dropping(qkv):
        torch.manual_seed(1)
        return encoder.attention(qkv, packing_of([48]), heads_of(1, 48, dropout=0.25))

    kept = dropping(torch.cat([queries, keys, torch.eye(48)], dim=1)) != 0
    assert kept.float().mean() == pytest.approx(0.75, abs=0.03)
    queries, keys, values = qkv.double().chunk(3, dim=1)
    assert_same(dropping(qkv), ((queries @ keys.T / 48**0.5).softmax(dim=1) * kept / 0.75) @ values, [qkv])


@pytest.mark.slow
@each_isa
@settings(max_examples=25)
@given(st.integers(1, 100), st.sampled_from([16, 48, 384]), dtypes, st.sampled_from([0, 0.25]))
def test_the_residual_norm_matches_torch(isa, rows, width, dtype, rate):
    torch.manual_seed(0)
    norm = torch.nn.LayerNorm(width)
    states, values = (
        torch.randn(rows, width).add(3).requires_grad_(),
        torch.randn(rows, width).to(dtype).requires_grad_(),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TABS_CPU_ISA", isa)
        kept = kept_values(rows, width, rate)
        for parameter in norm.parameters():
            torch.nn.init.normal_(parameter)
        torch.manual_seed(1)
        ours, copy = encoder.residual_norm(states, values, norm, rate)
        assert torch.equal(copy, ours.to(dtype))
        summed = states.double() + values.double() * kept / (1 - rate)
        wanted = torch.nn.functional.layer_norm(summed, [width], norm.weight.double(), norm.bias.double())
        # Through both results at once, with the value of the first.
        assert_same(ours + (copy - copy.detach()), 2 * wanted - wanted.detach(), [states, values, *norm.parameters()])


@each_isa
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_gelu_matches_torch(isa, dtype, monkeypatch):
    monkeypatch.setenv("TABS_CPU_ISA", isa)
    values = torch.linspace(-20, 20, 48_000).view(-1, 48).to(dtype).requires_grad_()
    assert_same(encoder.gelu(values), plain_torch.gelu(values.double()), [values])
    if dtype == torch.float32:
        torch.testing.assert_close(
            encoder.gelu(values), plain_torch.gelu(values.double()).float(), rtol=3e-7, atol=5e-7
        )
    extremes = torch.tensor([torch.nan, 1e30, -1e30, 0] * 4, dtype=dtype)
    torch.testing.assert_close(encoder.gelu(extremes), extremes.relu(), equal_nan=True)


ONE_SUM = [0, 1, 4, 5, 8, 9, 12, 13]  # inputs whose products the int8 layer adds in 16 bits


@each_isa
@settings(max_examples=25)
@given(st.integers(1, 110), st.sampled_from([16, 48, 384]), st.sampled_from([64, 192]))
def test_the_int8_layer_is_exact_where_rounding_changes_nothing(isa, rows, inputs, outputs):
    torch.manual_seed(0)
    steps, lowest = torch.randint(255, (rows, inputs)), torch.randint(255, (rows, 1))
    weight = torch.randint(-15, 16, (outputs, inputs))
    steps[:, 2], steps[:, ONE_SUM] = 0, 254  # the whole range
    weight[:, ONE_SUM] = torch.tensor([15, 16] * 4)
    weight[::3, ONE_SUM] = torch.tensor([124] + [0] * 7)
    weight[::2] *= -1
    values = (steps - lowest) * 2.0 ** torch.randint(-9, -5, (rows, 1))
    weight, bias = weight * 2.0 ** torch.randint(-9, -5, (outputs, 1)), torch.randn(outputs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TABS_CPU_ISA", isa)
        ours = encoder.int8_linear(values, weight, bias)
    wanted = plain_torch.int8_linear(values.double(), weight.double(), bias.double())
    torch.testing.assert_close(ours.double(), wanted, rtol=1e-6, atol=1e-6)


@each_isa
def test_the_int8_layer_rounds_to_the_nearest_step_and_takes_rows_of_zeros(isa, monkeypatch):
    monkeypatch.setenv("TABS_CPU_ISA", isa)
    torch.manual_seed(0)
    values, weight, bias = torch.randn(200, 256), torch.randn(128, 256), torch.randn(128)
    values[7], weight[9] = 0, 0
    ours, wanted = encoder.int8_linear(values, weight, bias), values @ weight.T + bias
    of_one_sign = torch.stack([weight, -weight], dim=1).relu().view(128, -1, 4, 2, 2).sum(dim=(2, 4))
    steps = (values.amax(dim=1) - values.amin(dim=1)).mean() / 254, of_one_sign.amax(dim=(1, 2)).mean() / 124
    assert (ours - wanted).norm() / wanted.norm() == pytest.approx(torch.hypot(*steps).item() / 12**0.5, rel=0.05)
    assert torch.equal(ours[7], bias)
    assert (ours[:, 9] == bias[9]).all()


@each_isa
@pytest.mark.parametrize(("rows", "inputs"), [(7, 48), (112, 2), (64, 37), (16, 32)])
def test_rounding_at_random_is_exact_in_the_mean_in_any_layout(isa, rows, inputs, monkeypatch):
    monkeypatch.setenv("TABS_CPU_ISA", isa)
    torch.manual_seed(0)
    values, weight = torch.randn(rows, inputs) ** 3, torch.randn(inputs, 128).T ** 3
    values = values.T.contiguous().T if rows % 16 == 0 else values
    values[3] = 0
    assert encoder.takes_int8(values, weight)
    errors = torch.stack([encoder.int8_linear(values, weight, at_random=True) - values @ weight.T for _ in range(400)])
    assert errors[0].norm() < 0.06 * (values @ weight.T).norm() and not errors[:, 3].any()
    assert errors.mean(dim=0).norm() / (errors.var(dim=0).sum() / 400).sqrt() < 2  # standard errors
    values[5, -1], weight[70, -1] = torch.inf, torch.nan
    is_ruined = (torch.arange(rows)[:, None] == 5) | (torch.arange(128) == 70)
    assert torch.equal(encoder.int8_linear(values, weight, at_random=True).isnan(), is_ruined)


@each_isa
@pytest.mark.parametrize("rows", [5, 64, 112, 301])
def test_the_int8_layer_gives_one_result_on_any_number_of_threads(isa, rows, monkeypatch):
    monkeypatch.setenv("TABS_CPU_ISA", isa)
    values, weight, found = torch.randn(32, rows).T, torch.randn(192, 32), []
    for threads in (1, 2, 5, 16):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        torch.manual_seed(0)
        found.append(encoder.int8_linear(values, weight, at_random=True))
    assert all(torch.equal(each, found[0]) for each in found) and (found[0] - values @ weight.T).abs().max() < 1


@each_isa
def test_rounding_at_random_does_not_overflow(isa, monkeypatch):
    monkeypatch.setenv("TABS_CPU_ISA", isa)
    torch.manual_seed(0)
    values, weight = torch.ones(48, 16), 1 + 0.01 * torch.randn(4096, 16)
    values[:, 2] = -torch.rand(48) / 100
    found = encoder.int8_linear(values, weight, at_random=True)
    torch.testing.assert_close(found, values @ weight.T, rtol=0.07, atol=0)


@each_isa
@pytest.mark.parametrize("sign", [1, -1])
def test_the_int8_layer_does_not_overflow_when_all_rounding_goes_one_way(isa, sign, monkeypatch):
    monkeypatch.setenv("TABS_CPU_ISA", isa)
    values, weight = torch.full((1, 16), 252.0), torch.zeros(64, 16)
    values[0, 2] = -2  # so that the others become the highest byte
    weight[:, ONE_SUM] = sign * 15.5  # each becomes 16
    assert (encoder.int8_linear(values, weight, torch.zeros(64)) == sign * 8 * 16 * 252).all()


@each_isa
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_the_int8_layer_hides_no_nan_or_inf(isa, value, monkeypatch):
    monkeypatch.setenv("TABS_CPU_ISA", isa)
    given = torch.randn(9, 32), torch.randn(64, 32), torch.randn(64)
    given[0][2, 17] = given[1][40, 3] = given[2][7] = value
    assert torch.equal(encoder.int8_linear(*given).isfinite(), torch.nn.functional.linear(*given).isfinite())


@each_isa
def test_attention_with_some_rows_as_keys_and_some_with_gradients(isa, monkeypatch):
    monkeypatch.setenv("TABS_CPU_ISA", isa)
    torch.manual_seed(0)
    offsets, is_key = torch.tensor([0, 21, 24, 64]), torch.rand(64) < 0.5
    is_key[offsets[:-1] + 1] = True
    qkv, slope = torch.randn(64, 96, requires_grad=True), torch.randn(64, 32) * (torch.rand(64, 1) < 0.3)
    slope[21:24] = 0
    window = torch.bucketize(torch.arange(64), offsets, right=True)
    heads = qkv.double().view(64, 3, 2, 16).permute(1, 2, 0, 3)
    wanted = torch.nn.functional.scaled_dot_product_attention(*heads, (window[:, None] == window) & is_key)
    results = [wanted.transpose(0, 1).flatten(1).float()]
    results += [
        each.attention(qkv, Packing(offsets, offsets, is_key), heads_of(2, 16)) for each in (encoder, plain_torch)
    ]
    found = [[result, *torch.autograd.grad(result, qkv, slope)] for result in results]
    torch.testing.assert_close(found[1:], found[:1] * 2)


def kept_values(rows, width, rate):
    """Under seed 1. A dropped value has no gradient."""
    values = torch.randn(rows, width, requires_grad=True)
    torch.manual_seed(1)
    result, _ = encoder.residual_norm(
        torch.randn(rows, width, generator=torch.Generator()), values, torch.nn.LayerNorm(width), rate
    )
    return torch.autograd.grad(result, values, torch.randn(rows, width))[0] != 0


def test_dropout_has_its_rate_and_no_pattern_and_the_threads_change_nothing():
    before, masks = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            masks.append(kept_values(1024, 256, 0.1))
    finally:
        torch.set_num_threads(before)
    assert torch.equal(*masks)
    centred = (masks[0].float() - 0.9) / 0.3
    products = [centred * centred.roll(shift, axis) for axis in (0, 1) for shift in (1, 2, 16)]
    assert all(abs(values.mean()) < 4 / 512 for values in [centred, *products])  # four standard errors
    assert centred.mean(dim=0).abs().max() < 4.5 / 32


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_nan_shows_in_its_own_window_only(dtype):
    qkv = torch.ones(9, 48, dtype=dtype)
    qkv[4, 20] = torch.nan  # in a key
    assert (
        encoder.attention(qkv, packing_of([3, 3, 3]), heads_of(1, 16)).isnan().any(dim=1).tolist()
        == [0] * 3 + [1] * 3 + [0] * 3
    )


def test_other_widths_go_to_torch_and_bad_shapes_are_refused():
    assert encoder.attention(torch.ones(3, 78), packing_of([3]), heads_of(1, 26)).shape == (3, 26)
    with pytest.raises(ValueError, match=r"qkv has shape \[2, 48\], for 3 rows"):
        encoder.attention(torch.ones(2, 48), packing_of([3]), heads_of(1, 16))
    for buckets in ([0, 1, 2], [0, 1, 2, 3, 4], [0, 1, 2, 1, 2], [-1, 0, 0, 1, 2]):
        with pytest.raises(ValueError, match="distances"):
            distances = Distances(torch.tensor(buckets), torch.ones(4, 32))
            encoder.attention(torch.ones(3, 48), packing_of([3]), heads_of(1, 16), distances)
    with pytest.raises(ValueError, match="do not fit"):
        encoder.residual_norm(torch.ones(2, 16), torch.ones(2, 16), torch.nn.LayerNorm(32), 0)
    odd = torch.randn(3, 10), torch.randn(5, 10), torch.randn(5)
    assert torch.equal(encoder.int8_linear(*odd), torch.nn.functional.linear(*odd))
    with pytest.raises(ValueError, match=r"weight \[64, 32\] and bias \[64\] do not fit"):
        encoder.int8_linear(torch.ones(2, 16), torch.ones(64, 32), torch.ones(64))
    with pytest.raises(ValueError, match="offsets must rise"):
        packing_of([3, 0])


def window_by_window(qkv, lengths, heads, distances=None):
    def attended(part):
        queries, keys, values = part.view(len(part), -1, heads.width).split(
            [heads.query_count, *[heads.key_count] * 2], dim=1
        )
        shared = torch.arange(heads.query_count) * heads.key_count // heads.query_count
        behind = torch.arange(len(part))[:, None] - torch.arange(len(part))
        scores = torch.einsum("qhw,khw->hqk", queries, keys[:, shared])
        if distances is not None:
            of_queries, of_keys = distances.vectors.double().view(-1, 2, heads.query_count, heads.width).unbind(1)
            bucket, places = distances.buckets[behind + max(lengths) - 1], torch.arange(len(part))
            scores = scores + torch.einsum("qhw,bhw->hqb", queries, of_keys)[:, places[:, None], bucket]
            scores = scores + torch.einsum("khw,bhw->hkb", keys, of_queries)[:, places, bucket]
        allowed = (behind.abs() < (heads.reach or len(part))) & ((behind >= 0) | (not heads.is_causal))
        weights = (scores * heads.scale).where(allowed, -torch.inf).softmax(dim=2)
        return torch.einsum("hqk,khw->qhw", weights, values[:, shared]).flatten(1)

    spare = len(qkv) - sum(lengths)
    return torch.nn.functional.pad(torch.cat(list(map(attended, qkv[: sum(lengths)].split(lengths)))), (0, 0, 0, spare))


@settings(max_examples=40)
@given(attention_calls(20, [8]))
@example(([600, 3], heads_of(2, 8, key_count=1, is_causal=True), None))
def test_the_attention_for_any_device_is_as_defined(call):
    assert_attends_as_defined(plain_torch.attention, *call)


@each_isa
@pytest.mark.parametrize("limits", [{}, {"is_causal": True}, {"reach": 9}, {"key_count": 1}])
def test_long_windows_drop_alike_in_both_passes_when_few_queries_have_a_gradient(isa, limits, monkeypatch):
    monkeypatch.setenv("TABS_CPU_ISA", isa)
    torch.manual_seed(0)
    heads = heads_of(2, 16, dropout=0.25, **limits)
    qkv = torch.randn(300, (2 + 2 * heads.key_count) * 16, requires_grad=True)
    ours, slope = encoder.attention(qkv, packing_of([300]), heads), torch.randn(300, 32)
    is_drawn = torch.rand(300, 1) < 0.2
    parts = [torch.autograd.grad(ours, qkv, slope * rows, retain_graph=True)[0] for rows in (is_drawn, ~is_drawn, 1)]
    torch.testing.assert_close(parts[0] + parts[1], parts[2])
    # The result is linear in the values, so their gradient gives it back.
    of_values = (parts[2] * qkv)[:, -16 * heads.key_count :]
    torch.testing.assert_close(of_values.sum(), (ours * slope).sum(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("lengths", [[3, 64], [5, 2, 9]])
def test_a_fixed_shape_changes_no_result_and_no_gradient(lengths):
    torch.manual_seed(0)
    fixed, rows = packing_of(lengths).in_fixed_shape(), sum(lengths)
    qkv = torch.randn(fixed.rows, 3 * 2 * 8, requires_grad=True)
    ours, wanted = (
        plain_torch.attention(qkv, fixed, heads_of(2, 8)),
        window_by_window(qkv.double(), lengths, heads_of(2, 8)),
    )
    assert_same(ours[:rows], wanted[:rows], [qkv])


def test_the_residual_norm_in_mixed_precision_matches_torch():
    torch.manual_seed(0)
    norm = torch.nn.LayerNorm(48)
    for parameter in norm.parameters():
        torch.nn.init.normal_(parameter)
    states, values = torch.randn(50, 48, requires_grad=True), torch.randn(50, 48).bfloat16().requires_grad_()
    other, kept = mixed_precision.dropout_masks(2, torch.empty(60, 48), 0.25)
    assert (kept.float().mean(), (kept & other).float().mean()) == pytest.approx((0.75, 0.75**2), abs=0.03)
    ours, copy = mixed_precision.residual_norm(states, values, norm, 0.25, kept)
    assert torch.equal(copy, ours.bfloat16())
    summed = states.double() + values.double() * kept[:50] / 0.75
    wanted = torch.nn.functional.layer_norm(summed, [48], norm.weight.double(), norm.bias.double())
    assert_same(ours + (copy - copy.detach()), 2 * wanted - wanted.detach(), [states, values, *norm.parameters()])


def test_variable_length_attention_is_asked_for_and_needs_half_precision_without_dropout(monkeypatch):
    monkeypatch.setattr(variable_length, "_has_flash_attention", lambda device: True)
    qkv = torch.empty(12, 3 * 2 * 16, dtype=torch.bfloat16)
    assert not variable_length.takes(qkv, heads_of(2, 16))
    monkeypatch.setenv("TABS_VARLEN", "1")
    assert variable_length.takes(qkv, heads_of(2, 16))
    assert not variable_length.takes(qkv.float(), heads_of(2, 16))
    for heads in (heads_of(2, 16, dropout=0.1), heads_of(2, 16, scale=1), heads_of(8, 4)):
        assert not variable_length.takes(qkv, heads)


def test_variable_length_attention_keeps_the_windows_apart(monkeypatch):
    """Without a card, a loop stands in for torch's kernel."""

    def stand_in(queries, keys, values, offsets, key_offsets, longest, longest_keys):
        assert offsets.dtype == torch.int32 and offsets is key_offsets and longest == longest_keys == 7
        joined = torch.stack([queries, keys, values], dim=1).flatten(1)
        return window_by_window(joined, offsets.diff().tolist(), heads_of(*queries.shape[1:])).view_as(queries)

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not variable_length._has_flash_attention(device):
        monkeypatch.setattr("torch.nn.attention.varlen.varlen_attn", stand_in)
    torch.manual_seed(0)
    qkv, offsets = torch.randn(13, 3 * 2 * 16).bfloat16().requires_grad_(), torch.tensor([0, 4, 11, 12])
    ours = variable_length.attention(qkv.to(device), Packing(offsets, offsets.to(device)), heads_of(2, 16)).cpu()
    wanted, slope = window_by_window(qkv.float(), [4, 7, 1], heads_of(2, 16)).bfloat16(), torch.randn(13, 32).bfloat16()
    found, exact = ([result, *torch.autograd.grad(result, qkv, slope)] for result in (ours, wanted))
    torch.testing.assert_close(found, exact, rtol=2**-5, atol=2**-5)
