"""Linear layers whose forward pass may be in int8, and whose backward pass may work on a sample of the rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tabs.encoder import matmul
from tabs.encoder.matmul import Weights
from tabs.encoder.sampling import Drawn, Draws
from tabs_kernels import encoder as kernels
from tabs_kernels.derivatives import first_order_only
from tabs_kernels.tensors import PLAIN_TYPES

_NARROWEST_TO_SAMPLE = 64  # an adapter's products cost less than a draw


class RealRows(NamedTuple):
    """Where a padded batch has its real tokens."""

    shape: tuple[int, ...]  # batch and length
    cells: Tensor  # [tokens], into the flattened batch


class Products(NamedTuple):
    """How one pass makes its products. The default is exact."""

    in_int8: bool = False  # forward
    draws: Draws | None = None  # with these, the backward pass is sampled
    real: RealRows | None = None  # with these, inputs of the batch's shape skip their padding

    @property
    def is_exact(self) -> bool:
        return not self.in_int8 and self.draws is None


class QuickLinear(nn.Linear):
    products: Products

    def forward(self, values: Tensor) -> Tensor:
        return _of_any_shape(values, Weights(self.weight, self.bias), self.products)


class QuickConv1D(nn.Module):
    """GPT-2's linear layer, which keeps its weight transposed."""

    products: Products
    weight: Tensor
    bias: Tensor

    def forward(self, values: Tensor) -> Tensor:
        return _of_any_shape(values, Weights(self.weight.T, self.bias), self.products)


def linear(values: Tensor, weights: Weights, products: Products) -> Tensor:
    """From `[rows, inputs]` to `[rows, outputs]`."""
    if products.in_int8:  # autocast is off, but the script's own inputs may be in bf16
        values = values.float()
    is_wide = min(weights.weight.shape) >= _NARROWEST_TO_SAMPLE
    if type(weights.weight) not in PLAIN_TYPES or not len(values) or (not is_wide and not products.is_exact):
        return nn.functional.linear(values, *weights)
    if products.is_exact and (matmul.autocast_type(values.device) or not matmul.suits_onednn(values, weights.weight)):
        return nn.functional.linear(values, *weights)
    return _Linear.apply(products, *_autocast(values, *weights))


def feed_forward(values: Tensor, widen: Weights, narrow: Weights, products: Products) -> Tensor:
    """`narrow(gelu(widen(values)))`. One draw serves both layers, and the rows that it leaves out cost nothing."""
    if products.draws is None:
        return linear(kernels.gelu(linear(values, widen, products)), narrow, products)
    return _FeedForward.apply(products, *_autocast(values, *widen, *narrow))


def _of_any_shape(values: Tensor, weights: Weights, products: Products) -> Tensor:
    rows, real, outputs = values.reshape(-1, values.shape[-1]), products.real, len(weights.weight)
    if real is None or values.shape[:-1] != real.shape:
        return linear(rows, weights, products).view(*values.shape[:-1], outputs)
    count = len(real.cells)
    cells = matmul.with_spare_rows(real.cells, matmul.spare_rows(count, values))
    found = linear(rows.index_select(0, cells), weights, products)
    padded = found.new_zeros(len(rows), outputs).index_copy_(
        0, real.cells, found[:count] if len(found) > count else found
    )
    return padded.view(*real.shape, outputs)


def _autocast(*tensors: Any) -> Sequence[Tensor | None]:
    """Casts tensors as autocast would, so that the backward pass has them in that precision too."""
    if (dtype := matmul.autocast_type(tensors[0].device)) is None:
        return tensors
    return [each if each is None or each.dtype == torch.float64 else each.to(dtype) for each in tensors]


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, products: Products, values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(values if context.needs_input_grad[2] else None, weight)
        context.draws = products.draws
        return _forward(values, weight, bias, products.in_int8)

    @staticmethod
    @first_order_only
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, weight = context.saved_tensors
        drawn = Drawn(gradient) if context.draws is None else context.draws(gradient)
        inputs = None if values is None else drawn.taken_from(values)
        of_values, *of_weights = _backward(context, drawn.gradient, inputs, weight, context.needs_input_grad[1:])
        return None, drawn.put_back(of_values), *of_weights


class _FeedForward(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        products: Products,
        values: Tensor,
        widen: Tensor,
        widen_bias: Tensor | None,
        narrow: Tensor,
        narrow_bias: Tensor | None,
    ) -> Tensor:
        wide = _forward(values, widen, widen_bias, products.in_int8)
        context.save_for_backward(values, wide, widen, narrow)  # GELU is computed again, for the drawn rows alone
        context.draws = products.draws
        return _forward(kernels.gelu(wide), narrow, narrow_bias, products.in_int8)

    @staticmethod
    @first_order_only
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (values, wide, widen, narrow), needed = context.saved_tensors, context.needs_input_grad
        drawn = context.draws(gradient)
        values, wide = drawn.taken_from(values), drawn.taken_from(wide)
        of_activated, *of_narrow = _backward(context, drawn.gradient, kernels.gelu(wide), narrow, (True, *needed[4:]))
        assert of_activated is not None
        of_values, *of_widen = _backward(context, kernels.gelu_backward(wide, of_activated), values, widen, needed[1:4])
        return None, drawn.put_back(of_values), *of_widen, *of_narrow


def _forward(values: Tensor, weight: Tensor, bias: Tensor | None, in_int8: bool) -> Tensor:
    if in_int8:
        return kernels.int8_linear(values, weight, bias)
    return matmul.product(values, weight, bias)


def _backward(
    context: Any, gradient: Tensor, values: Tensor | None, weight: Tensor, needed: Sequence[bool]
) -> list[Tensor | None]:
    """The gradients of the values, the weight and the bias, or None for one that is not `needed`."""
    product = matmul.product if context.draws is None else _noisy_product
    return [
        product(gradient, weight.T) if needed[0] else None,
        product(gradient.T, values.T) if needed[1] and values is not None else None,
        gradient.sum(dim=0) if needed[2] else None,
    ]


def _noisy_product(values: Tensor, weight: Tensor) -> Tensor:
    """Exact in the mean. The rounding adds a small part of the variance that the draw of rows has added already."""
    if kernels.has_int8_products() and kernels.takes_int8(values, weight):
        return kernels.int8_linear(values, weight, at_random=True)
    return matmul.product(values, weight)
