"""What a scan keeps, so that gradients can be computed for only some of a sentence's tokens.

The others lend their keys and values. On the fused path, the linear layers' results and casts can be kept as well.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tabs.models.matmul import Kept
from tabs.models.packed.tokens import Tokens
from tabs_kernels.encoder import Packing
from tabs_kernels.tensors import sent_to


class ScanCache:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens, self._qkv, self._shares_layers = tokens, dict[int, Tensor](), False
        self._products = dict[int, tuple[Tensor, Kept]]()

    @property
    def is_recorded(self) -> bool:
        """Not for the grouped path, which has its own attention, nor for ALBERT, whose one layer runs many times."""
        return bool(self._qkv) and not self._shares_layers

    @property
    def has_products(self) -> bool:
        """If so, a pass over a `subset` must go without dropout, as the scan did."""
        return bool(self._products) and self.is_recorded

    def recording(self, with_products: bool = True) -> Tokens:
        """The tokens, for the scan."""

        def attention(layer: nn.Module, qkv: Tensor, *arguments: Any) -> Tensor:
            self._shares_layers |= _key(layer) in self._qkv
            self._qkv[_key(layer)] = qkv
            return self._tokens.attention(layer, qkv, *arguments)

        def product(layer: nn.Module, linear: Callable[..., Tensor], values: Tensor) -> Tensor:
            self._shares_layers |= _key(layer) in self._products
            outputs = linear(values, kept=(kept := Kept()))
            self._products[_key(layer)] = outputs, kept
            return outputs

        return self._tokens._replace(attention=attention, product=product if with_products else self._tokens.product)

    def subset(self, kept: NDArray[np.bool_]) -> tuple[Tokens, Tensor]:
        """As `Tokens.subset`, but they still attend to the rest of their sentences."""
        (chosen, chosen_rows), packing = self._tokens.subset(kept), self._tokens.packing
        if not self.is_recorded:
            return chosen, chosen_rows
        around = np.logical_or.reduceat(kept, packing.offsets.numpy()[:-1]).repeat(packing.lengths.numpy())
        sentences, rows = self._tokens.subset(around)
        places = sent_to(torch.from_numpy(np.flatnonzero(kept[around])), rows.device)
        scanned = {key: qkv.index_select(0, rows) for key, qkv in self._qkv.items()}

        def attention(layer: nn.Module, qkv: Tensor, _: Packing, *arguments: Any) -> Tensor:
            whole = scanned[_key(layer)].to(qkv.dtype).index_copy(0, places, qkv[: len(places)])
            attended = sentences.attention(layer, whole, sentences.packing, *arguments).index_select(0, places)
            return nn.functional.pad(attended, (0, 0, 0, len(qkv) - len(places)))

        def product(layer: nn.Module, linear: Callable[..., Tensor], values: Tensor) -> Tensor:
            with_spare_rows = nn.functional.pad(chosen_rows, (0, len(values) - len(chosen_rows)))
            outputs, from_scan = self._products[_key(layer)]
            return linear(values, kept=Kept(outputs.index_select(0, with_spare_rows), from_scan.parameters))

        return chosen._replace(attention=attention, product=product if self._products else chosen.product), chosen_rows


def _key(layer: nn.Module) -> int:
    """The same for every view of a layer."""
    return id(layer._parameters)
