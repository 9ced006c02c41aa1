"""How bad a wrong tag sequence is."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from tabs.data.schemes import spans
from tabs.errors import InputError

Cost = str | Tensor | Callable[[list[int], list[int]], float]
NAMED_COSTS = ("hamming", "zero-one", "edit", "span-f1")


class Costs:
    def __init__(self, cost: Cost, num_tags: int, labels: Sequence[str] | None) -> None:
        self._cost, self._num_tags, self._labels = cost, num_tags, labels
        self.name = cost if isinstance(cost, str) else "matrix" if isinstance(cost, Tensor) else "function"
        if isinstance(cost, Tensor):
            _check_matrix(cost, num_tags)
        elif not callable(cost) and cost not in NAMED_COSTS:
            raise InputError(f"cost must be {', '.join(NAMED_COSTS)}, a tensor or a function; got {cost!r}")
        elif cost == "span-f1" and labels is None:
            raise InputError("the cost span-f1 needs entity tags, named by the head's labels=")

    @property
    def decomposes(self) -> bool:
        """Whether it is a sum over positions, which decoding can take into account."""
        return self.name in ("hamming", "matrix")

    def matrix(self, like: Tensor) -> Tensor:
        """The cost of each mistake, `[gold, predicted]`, with the dtype and device of `like`."""
        if not self.decomposes:
            raise InputError(
                f"this loss needs a cost for each token, hamming or a matrix; {self.name} is one for a whole sequence"
            )
        if isinstance(self._cost, Tensor):
            return self._cost.detach().to(like)
        return 1 - torch.eye(self._num_tags, dtype=like.dtype, device=like.device)

    def of_paths(self, paths: Tensor, gold: Tensor, mask: Tensor, like: Tensor) -> Tensor:
        """The cost of each of `paths`, `[batch, paths, length]`. A missing path is all -100, and costs nothing."""
        present = mask[:, None] & (paths >= 0)
        if self.decomposes:
            return self.matrix(like)[gold.where(mask, 0)[:, None], paths.clamp(min=0)].where(present, 0).sum(dim=2)
        if self.name == "zero-one":
            return ((paths != gold[:, None]) & present).any(dim=2).to(like)
        function = (
            self._cost if callable(self._cost) else {"edit": edit_distance, "span-f1": self._span_error}[self.name]
        )
        values = []
        for wanted, candidates in zip(gold.where(mask, -1).tolist(), paths.where(present, -1).tolist(), strict=True):
            wanted, *candidates = ([tag for tag in path if tag >= 0] for path in [wanted, *candidates])
            values.append([function(wanted, path) if path else 0.0 for path in candidates])
        return like.new_tensor(values).view(paths.shape[:2])

    def _span_error(self, gold: list[int], predicted: list[int]) -> float:
        assert self._labels is not None
        wanted, given = (set(spans([self._labels[tag] for tag in path])) for path in (gold, predicted))
        return 1 - 2 * len(wanted & given) / (len(wanted) + len(given)) if wanted or given else 0.0


def edit_distance(gold: list[int], predicted: list[int]) -> float:
    from rapidfuzz.distance import Levenshtein  # here, since `make gpu-check` runs without it

    return Levenshtein.distance(gold, predicted)


def _check_matrix(matrix: Tensor, num_tags: int) -> None:
    if matrix.shape != (num_tags, num_tags):
        raise InputError(f"a cost matrix must have shape [{num_tags}, {num_tags}], got {list(matrix.shape)}")
    if matrix.is_cpu:
        wrong = ~matrix.isfinite() | (matrix < 0) | (torch.eye(num_tags, dtype=torch.bool) & (matrix != 0))
        if wrong.any():
            row, column = wrong.nonzero()[0].tolist()
            raise InputError(
                "costs must be finite, not negative, and 0 for the right tag; "
                f"cost[{row}, {column}] is {matrix[row, column]:g}"
            )
