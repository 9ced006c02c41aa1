"""What the Triton vote is compiled for: the shipped tiles, and everything else that tells two binaries apart."""

from typing import Any, NamedTuple

import torch
import triton.language as tl

WIDE_LOAD_BYTES = 16
_REGISTERS = 2**16  # of a multiprocessor


class Tile(NamedTuple):
    tokens: int  # that the screen takes at once
    unsure: int  # tokens that the draws take at once
    classes: int
    draws: int  # all of a call's draws fit in one tile
    hidden: int
    warps: int = 8
    stages: int = 3  # steps of a product whose loads are under way at once
    programs: int = 1  # for each multiprocessor
    looks: int = 64  # at an unfinished weight cache, before a program draws the missing blocks itself


# By where the draws come from, then by their number. None spills registers.
TILES = {
    "cached": (Tile(128, 32, 4, 32, 32), Tile(128, 16, 1, 128, 32), Tile(128, 16, 1, 256, 16)),
    "uncached": (Tile(128, 32, 4, 32, 16), Tile(128, 32, 1, 128, 16), Tile(128, 16, 1, 256, 16, stages=1)),
    "logits": (Tile(128, 8, 1, 32, 16), Tile(128, 8, 1, 128, 16), Tile(128, 4, 1, 256, 16)),
}


class Config(NamedTuple):
    """The kernel's constants."""

    BS: int  # tokens in the screen
    BT: int  # tokens in the draws
    BC: int  # classes
    BN: int  # draws
    BK: int  # hidden units
    BD: int  # rows of the weight cache that are drawn at once
    LOOKS: int
    LOGITS: bool  # sampling="logits"
    ALIGN: int  # each row of features, μ and ρ is contiguous and lies on multiples of so many bytes; 1 promises nothing
    PRECISION: str


class Binary(NamedTuple):
    """Calls that agree on this run the same compiled kernel."""

    source: str  # a key of TILES
    tile: Tile
    dtype: torch.dtype
    aligned: bool = True
    layout: str = "mask"  # or "offsets", or "full" for padded features without a mask
    student: bool = True
    bias_mu: bool = True
    bias_rho: bool = True

    def options(self, backend: str, architecture: int | str) -> dict[str, Any]:
        """The kernel's constants and the compiler's options for one kind of card."""
        # Three tf32 products are as accurate as one in fp32. Older cards have no tf32, and AMD's multiply fp32 itself.
        splits = backend == "cuda" and int(architecture) >= 80
        # Narrow loads take a pointer each, and before sm_90 a product holds both operands in registers.
        cramped = not self.aligned or (backend == "cuda" and int(architecture) < 90)
        tile = self.tile
        config = Config(
            BS=tile.tokens,
            BT=min(tile.unsure, 16) if cramped else tile.unsure,
            BC=tile.classes,
            BN=tile.draws,
            BK=tile.hidden,
            BD=min(tile.classes * tile.draws, 4 * 32 * tile.warps // tile.hidden),  # four weights a thread
            LOOKS=tile.looks,
            LOGITS=self.source == "logits",
            ALIGN=WIDE_LOAD_BYTES if self.aligned else 1,
            PRECISION="tf32x3" if splits else "ieee",
        )
        if backend != "interpreter":  # Triton 3.6's compiler does not look inside the tuple
            config = Config._make(map(tl.constexpr, config))
        stages = tile.stages if splits else 1  # the other cards have little shared memory
        options = {"CONFIG": config, "num_warps": tile.warps, "num_stages": stages, "enable_fp_fusion": True}
        if backend == "cuda":  # left to itself, ptxas spills to make room for more programs than are launched
            options["maxnreg"] = min(255, _REGISTERS // (32 * tile.warps * tile.programs))
        return options
