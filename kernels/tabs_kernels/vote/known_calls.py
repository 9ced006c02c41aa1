"""Remembers the launch for each form of call that has passed its checks, which take much of a small call."""

from collections.abc import Callable, Hashable
from typing import Any

from tabs_kernels.tensors import PLAIN_TYPES, sent_to
from tabs_kernels.vote.problem import Problem, Settings, Votes

Tensors = tuple[Any, ...]  # in a Problem's order
Launch = Callable[[Tensors, int], Votes]  # with the seed

_MOST_LAUNCHES = 4096  # an epoch's batches have some hundred shapes
_UNKNOWN = False

_launches: dict[Hashable, Launch] = {}


def find(tensors: Tensors, settings: Settings, backend: str) -> Launch | None:
    return _launches.get((_form(tensors), settings, backend)) if _launches else None


def forget() -> None:
    _launches.clear()


def remember(launch: Launch, problem: Problem, given: Tensors, backend: str) -> None:
    """`launch` serves the problem's form, which the checks made of the `given` tensors."""
    if len(_launches) >= _MOST_LAUNCHES:
        forget()
    ready, unconverted = _form(problem.tensors), _form(given)
    if _UNKNOWN in ready:
        return
    _launches[ready, problem.settings, backend] = launch
    if unconverted != ready and unconverted[0] == ready[0] and _UNKNOWN not in unconverted:
        changes = {at: problem.tensors[at].dtype for at, form in enumerate(ready) if form != unconverted[at]}
        _launches[unconverted, problem.settings, backend] = _converting(launch, changes)


def _converting(launch: Launch, dtypes: dict[int, Any]) -> Launch:
    def converted_first(tensors: Tensors, seed: int) -> Votes:
        ready = list(tensors)
        for at, dtype in dtypes.items():
            ready[at] = tensors[at].to(dtype=dtype).contiguous()
            if ready[at].is_cpu and not tensors[0].is_cpu:
                ready[at] = sent_to(ready[at], tensors[0].device)
        return launch(tuple(ready), seed)

    return converted_first


def _form(tensors: Tensors) -> tuple[Any, ...]:
    """All that the checks and a launcher can tell about the tensors. An address is null, or has an alignment."""
    try:
        return tuple(
            [
                (value.dtype, value.shape, value.stride(), value.device, (at := value.data_ptr()) and at % 16 + 1)
                if type(value) in PLAIN_TYPES
                else (None if value is None else _UNKNOWN)
                for value in tensors
            ]
        )
    except RuntimeError:  # under torch.func, a tensor has no address
        return (_UNKNOWN,)
