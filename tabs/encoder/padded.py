"""The padded path: the encoder's own forward pass on its own batch, with our linear layers in it."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tabs.encoder import break_even
from tabs.encoder.linear import Products, RealRows
from tabs.encoder.tokens import CannotSpeedUp
from tabs.encoder.views import own_forward, view_of
from tabs_kernels.tensors import sent_to


def run(encoder: Any, arguments: dict[str, Any], products: Products) -> Any:
    return run_view(view_of(encoder, products=products), encoder, arguments)


def run_view(view: Any, encoder: Any, arguments: dict[str, Any]) -> Any:
    output = own_forward(view, **arguments)
    # BigBird changes its kind of attention for good at the first short batch, which a view would forget.
    if any(isinstance(value, str) and vars(view)[name] != value for name, value in vars(encoder).items()):
        raise CannotSpeedUp("it changes its own layers in this call; later calls can be sped up")
    return output


def real_rows(encoder: Any, real: NDArray[np.bool_], device: torch.device) -> RealRows | None:
    """Finds the real tokens, or returns None if the linear layers cannot skip the padding or would not gain by it.

    They know the batch by its shape. So that must differ from its transpose, which some families use, and from a
    table of positions, which has a batch size of 1.
    """
    is_worth_it = not real.all() and (device.type == "cpu" or real.size >= break_even.fewest_tokens(encoder, device))
    if not is_worth_it or len(real) in (1, real.shape[1]):
        return None
    return RealRows(real.shape, sent_to(torch.from_numpy(np.flatnonzero(real)), device))
