"""Settings that a policy cannot use are refused, and those that it would ignore are named."""

import math
from collections.abc import Iterable, Sequence

from tabs.errors import InputError
from tabs.selection.policies import POLICIES


def check_settings(select: str, epochs: float | None, budget: float | None, keep: float | None) -> None:
    if select not in POLICIES:
        raise InputError(f"select must be one of {', '.join(POLICIES)}; got {select!r}")
    if epochs is not None and not 0 < epochs < math.inf:
        raise InputError(f"epochs must be positive, got {epochs!r}")
    if budget is not None and not 0 < budget < math.inf:
        raise InputError(f"budget must be a positive number of seconds, got {budget}")
    if keep is not None and POLICIES[select].sampler.default_keep is None:
        keeping = [name for name, policy in POLICIES.items() if policy.sampler.default_keep]
        raise InputError(f"keep applies to {', '.join(keeping)}, not to {select}")
    if keep is not None and not 0 < keep <= 1:
        raise InputError(f"keep must be above 0 and at most 1, got {keep}")


def ignored(given: Iterable[str], chosen: Sequence[str]) -> dict[str, list[str]]:
    """Each given setting that none of the chosen policies reads, with the policies that do."""
    readers = {setting: [name for name, policy in POLICIES.items() if setting in policy.reads] for setting in given}
    return {setting: names for setting, names in readers.items() if names and not set(names) & set(chosen)}
