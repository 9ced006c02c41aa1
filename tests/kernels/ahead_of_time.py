"""Compiles Triton kernels for cards that are not here. A script, since it needs a process without the interpreter.

Usage: ahead_of_time.py CARD... Prints one JSON line for each card and shipped configuration.
"""

import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from tabs_kernels.chain import triton_launch as chain_launch
from tabs_kernels.chain.check import Case as ChainCase
from tabs_kernels.vote import triton_launch
from tabs_kernels.vote.cases import Case


def target_of(card):
    return GPUTarget("hip", card, 64) if card.startswith("gfx") else GPUTarget("cuda", int(card[3:]), 32)


def specialise(kernel, target, arguments):
    """Triton's own reading of a launch's arguments: what it would compile, and cache under."""
    backend = make_backend(target)
    bound, specialisation, options = create_function_from_signature(kernel.signature, kernel.params, backend)(
        **arguments
    )
    options, signature, constants, attributes = kernel._pack_args(backend, arguments, bound, specialisation, options)
    return ASTSource(kernel, signature, constants, attributes), options


def vote_source(case, config, target):
    problem = case.problem()
    _, arguments = triton_launch.launch_arguments(problem, problem.empty_votes(), config)
    return specialise(triton_launch.vote_kernel, target, arguments | config.options(target.backend, target.arch))


def shipped(target):
    for design, tiles in triton_launch.TILES.items():
        for tile in tiles:
            for dtype in (torch.float32, torch.float16):  # bf16 shares the binary of fp16
                config = triton_launch.Config(design, tile)
                yield (
                    f"vote {design} {tile.draws} {dtype}",
                    *vote_source(Case("", hidden=768, dtype=dtype), config, target),
                )
    for tags in chain_launch.WARPS:
        chain, path, costs = ChainCase("", tags=tags).build()
        sums, paths = (
            chain_launch.sum_arguments(chain, path, chain.empty_sums(True)),
            chain_launch.viterbi_arguments(chain, path, costs, path),
        )
        yield f"chain sums {tags}", *specialise(chain_launch.sum_kernel, target, sums)
        yield f"chain viterbi {tags}", *specialise(chain_launch.viterbi_kernel, target, paths)


def describe(compiled):
    facts = {"shared": compiled.metadata.shared}
    if "cubin" in compiled.asm:
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(compiled.asm["cubin"])
            file.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
            usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        ptx = compiled.asm["ptx"]
        facts["registers"] = int(re.search(r"REG:(\d+)", usage)[1])
        facts["spilled_bytes"] = int(re.search(r"STACK:(\d+)", usage)[1])
        facts["wide_loads"] = len(re.findall(r"ld\.global\S*\.v[24]\.b(?:32|64)|cp\.async\.cg", ptx))
        facts["matrix_instructions"] = len(re.findall(r"mma\.sync|wgmma\.mma_async", ptx))
    return facts


def binaries_for_varied_calls():
    """How many binaries calls of different lengths, seeds, layouts and options need."""
    target, config = target_of("sm_80"), triton_launch.Config("redraw", triton_launch.TILES["redraw"][0])
    varied = [
        Case("", lengths=(1,), seed=1, n_samples=1),
        Case("", lengths=(16,) * 16, seed=2**40, classes=16, layout="mask"),
        Case("", lengths=(5, 300, 2), seed=-3, layout="offsets", bias=False, student=False, screen=False),
        Case("", lengths=(1, 1), layout="full", threshold=0.0),
    ]
    return len({vote_source(case, config, target)[0].hash() for case in varied})


if __name__ == "__main__":
    for card in sys.argv[1:]:
        for name, source, options in shipped(target_of(card)):
            compiled = triton.compile(source, target=target_of(card), options=options.__dict__)
            print(json.dumps({"card": card, "name": name, **describe(compiled)}), flush=True)
