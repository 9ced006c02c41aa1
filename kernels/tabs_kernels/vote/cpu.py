"""The C kernel's back end. The kernel itself is in csrc/."""

import os

import torch
from torch import Tensor
from torch.nn.functional import softplus

from tabs_kernels.vote.problem import Problem, Votes

try:
    import tabs_kernels.vote._native as _native
except ImportError as error:
    raise ImportError(f"its C extension is not built; reinstall tabs with a C compiler at hand ({error})") from error

_FEATURE_TYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}  # enum feature_type

INSTRUCTION_SETS: tuple[str, ...] = _native.instruction_sets()  # those of this processor, best first


def instruction_set() -> str:
    return os.environ.get("TABS_CPU_ISA") or INSTRUCTION_SETS[0]


def obstacle(problem: Problem) -> str | None:
    if not problem.features.is_cpu:
        return f"features is on device {problem.features.device}"
    if instruction_set() not in INSTRUCTION_SETS:
        return f"TABS_CPU_ISA is {instruction_set()!r}, but this processor runs {', '.join(INSTRUCTION_SETS)}"
    return None


def run(problem: Problem, isa: str | None = None) -> Votes:
    features, votes = problem.features, problem.empty_votes()
    packed = features.dim() == 2
    # Named, so that they outlive the call that reads their addresses.
    lengths = problem.voting_lengths() if packed else None
    sigma = softplus(problem.rho)
    bias_sigma = None if problem.bias_rho is None else softplus(problem.bias_rho)
    _native.vote(
        isa or instruction_set(),
        torch.get_num_threads(),
        (
            features.data_ptr(),
            _FEATURE_TYPES[features.dtype],
            0 if packed else features.stride(0),
            *features.stride()[-2:],
        ),
        (problem.sentences, votes.labels.numel(), problem.hidden, problem.classes, problem.n_samples),
        _addresses(problem.mu, sigma, problem.bias_mu, bias_sigma, problem.student_labels, lengths, problem.mask),
        (problem.seed, problem.sure_count, problem.screen_width, problem.sample_logits),
        _addresses(*votes),
    )
    return votes


def _addresses(*tensors: Tensor | None) -> tuple[int, ...]:
    return tuple([0 if tensor is None else tensor.data_ptr() for tensor in tensors])
