"""The Triton back end: picks a configuration by shape, checks it on first use, and launches it."""

import functools
import os
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from tabs_kernels import triton_device
from tabs_kernels.triton_device import INTERPRETED
from tabs_kernels.vote import cases, check
from tabs_kernels.vote.problem import Problem, Votes
from tabs_kernels.vote.triton_kernel import vote_kernel

_MOST_PROGRAMS = 2048  # enough to fill any card several times; more would only repeat each program's set-up
_TILE_FILL = 0.8  # sentences rarely fill a tile exactly, and one token too many costs a second tile


class Tile(NamedTuple):
    tokens: int
    classes: int
    draws: int  # all of a call's draws fit in one tile
    hidden: int
    warps: int


# By design, then by draws: the largest that compile without spilling registers.
TILES = {
    "redraw": (Tile(64, 2, 32, 16, 8), Tile(16, 1, 128, 32, 8), Tile(16, 1, 256, 16, 8)),
    "bank": (Tile(64, 2, 32, 16, 8), Tile(16, 1, 128, 32, 8), Tile(8, 1, 256, 16, 8)),
    "logits": (Tile(64, 1, 32, 32, 8), Tile(8, 1, 128, 64, 8), Tile(8, 1, 256, 64, 8)),
}


class Config(NamedTuple):
    design: str
    tile: Tile

    def options(self, backend: str, architecture: int | str) -> dict[str, Any]:
        """The kernel's constants and the compiler's options for one kind of card."""
        # Three tf32 products are as accurate as one in fp32. Older cards have no tf32, and AMD's multiply fp32 itself.
        split = backend == "cuda" and int(architecture) >= 80
        tile = self.tile
        return {
            "DESIGN": self.design,
            "BT": tile.tokens,
            "BC": tile.classes,
            "BN": tile.draws,
            "BK": tile.hidden,
            "PRECISION": "tf32x3" if split else "ieee",
            "num_warps": tile.warps,
            # Redrawing is bound by arithmetic, so staging its loads would only cost shared memory.
            "num_stages": 2 if split and self.design != "redraw" else 1,
            "enable_fp_fusion": True,
        }


def choose_config(problem: Problem, design: str | None = None) -> Config:
    # The bank's programs wait for each other, which only a real GPU can vouch for; one tile has nobody to share with.
    one_tile = problem.features.shape[:-1].numel() <= TILES["bank"][0].tokens
    shares = os.environ.get("TABS_TRITON_BANK") == "1" and not one_tile
    design = design or ("logits" if problem.sample_logits else "bank" if shares else "redraw")
    tile = next(tile for tile in TILES[design] if problem.n_samples <= tile.draws)
    if INTERPRETED:  # it pays for each operation, not for each element
        tile = tile._replace(tokens=64, classes=8, hidden=128)
    return Config(design, tile)


def obstacle(problem: Problem) -> str | None:
    features = problem.features
    return triton_device.obstacle(
        features, lambda: self_check(choose_config(problem), features.device, features.dtype, problem.hidden)
    )


@functools.cache
def self_check(config: Config, device: torch.device, dtype: torch.dtype, hidden: int) -> str | None:
    case = cases.Case(
        "first use", hidden=hidden, n_samples=config.tile.draws - 1, sample_logits=config.design == "logits"
    )
    problem = case.problem(dtype)
    return triton_device.first_fault(lambda: check.compare(problem, run(problem.to(device), config)).faults)


def run(problem: Problem, config: Config | None = None) -> Votes:
    config, votes, device = config or choose_config(problem), problem.empty_votes(), problem.features.device
    if problem.sentences:
        programs, arguments = launch_arguments(problem, votes, config)
        triton_device.launch(vote_kernel, programs, device, arguments | config.options(*_target(device)))
    return votes


def launch_arguments(problem: Problem, votes: Votes, config: Config) -> tuple[int, dict[str, Any]]:
    features, tile, sentences, slots = problem.features, config.tile, problem.sentences, votes.labels.numel()
    packed = features.dim() == 2
    per_program = max(int(_TILE_FILL * tile.tokens * sentences / max(1, slots)), -(-sentences // _MOST_PROGRAMS))
    ends = problem.offsets[1:] if problem.offsets is not None else None
    if problem.lengths is not None:
        ends = problem.lengths.cumsum(0)

    # What is absent gets a pointer of the right type that is never read, so that one binary serves every call.
    bank, counters, bank_blocks = problem.mu, problem.mu.view(torch.int32), 0
    if config.design == "bank":
        bank_blocks = -(-problem.classes // tile.classes) * (problem.hidden // tile.hidden + 1)
        bank = problem.mu.new_empty(bank_blocks * tile.classes * tile.draws * tile.hidden)
        stream = torch.cuda.current_stream(features.device).cuda_stream if features.is_cuda else 0
        counters = _counters(features.device, stream)
    return bank_blocks + -(-sentences // per_program), {
        "features": features if features.dtype == torch.float32 else features.view(torch.int16),
        "mu": problem.mu,
        "rho": problem.rho,
        "bias_mu": _either(problem.bias_mu, problem.mu),
        "bias_rho": _either(problem.bias_rho, problem.mu),
        "student": _either(problem.student_labels, votes.labels),
        "ends": _either(ends, votes.labels),
        "mask": _either(problem.mask, votes.selected),
        **votes._asdict(),
        "bank": bank,
        "counters": counters,
        "sentence_stride": 0 if packed else features.stride(0),
        "token_stride": features.stride(-2),
        "hidden_stride": features.stride(-1),
        "hidden": problem.hidden,
        "sentences": sentences,
        "slots": slots,
        "row_length": max(1, features.shape[-2]),
        "per_program": per_program,
        "seed": problem.seed,
        "bank_blocks": bank_blocks,
        "classes": problem.classes,
        "draws": problem.n_samples,
        "sure_count": problem.sure_count,
        "screen_width": problem.screen_width,
        "has_bias_mu": int(problem.bias_mu is not None),
        "has_bias_rho": int(problem.bias_rho is not None),
        "has_student": int(problem.student_labels is not None),
        "has_mask": int(problem.mask is not None),
        "is_packed": int(packed),
        "is_bfloat16": int(features.dtype == torch.bfloat16),
    }


def _either(given: Tensor | None, stand_in: Tensor) -> Tensor:
    return stand_in if given is None else given


@functools.cache
def _counters(device: torch.device, stream: int) -> Tensor:
    """Zeroed once: each launch's last program resets them. Launches on one stream never overlap."""
    return torch.zeros(4, dtype=torch.int32, device=device)


@functools.cache
def _target(device: torch.device) -> tuple[str, int | str]:
    if INTERPRETED:
        return "interpreter", 0
    with triton_device.current(device):
        target = triton.runtime.driver.active.get_current_target()
    return target.backend, target.arch
