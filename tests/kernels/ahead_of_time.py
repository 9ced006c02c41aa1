"""Compiles Triton kernels for cards that are not here. A script, since it needs a process without the interpreter.

Usage: ahead_of_time.py CARD... Prints one JSON line for each card and shipped configuration.
Each tile gets one kind of input, in turn. With TABS_COMPILE_ALL=1 it gets every kind.

A binary takes seconds, so compiled.json keeps what the compiler said, under a hash of all that decides it: the kernels'
files, the call, the options, the card and Triton's version. Any other binary is compiled, as all are with
TABS_COMPILE_ALL=1. After a change to the kernels, `make record-compiled` makes the tests quick again.
"""

import dataclasses
import hashlib
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

import tabs_kernels
from tabs_kernels.crf import triton_launch as crf_launch
from tabs_kernels.crf.check import Case as CRFCase
from tabs_kernels.encoder import RowDraw
from tabs_kernels.encoder import triton_launch as draw_launch
from tabs_kernels.vote import triton_launch
from tabs_kernels.vote.cases import Case
from tabs_kernels.vote.triton_config import TILES, Binary

RECORD = Path(__file__).with_name("compiled.json")

# A Binary's fields from `dtype` on.
INPUTS = [
    (torch.float32, True, "mask"),
    (torch.bfloat16, True, "mask"),
    (torch.float32, True, "offsets", False, False, False),
    (torch.float16, False, "full"),
    (torch.float32, False, "mask"),
]


def target_of(card):
    return GPUTarget("hip", card, 64) if card.startswith("gfx") else GPUTarget("cuda", int(card[3:]), 32)


def specialise(kernel, target, *arguments, **keywords):
    """Triton's own reading of a launch's arguments: what it would compile, and cache under."""
    backend = make_backend(target)
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    options, signature, constants, attributes = kernel._pack_args(backend, keywords, *bind(*arguments, **keywords))
    return ASTSource(kernel, signature, constants, attributes), options


def vote_source(problem, binary, target):
    plan = triton_launch.plan_of(binary, torch.device("cpu"), problem.classes, problem.hidden)
    arguments = triton_launch.Launch(problem, plan).arguments(problem.tensors, problem.seed, problem.empty_votes())
    return specialise(triton_launch.vote_kernel, target, *arguments, **binary.options(target.backend, target.arch))


def shipped(target):
    in_turn = itertools.cycle(INPUTS)
    for source, tiles in TILES.items():
        for tile in tiles:
            for inputs in INPUTS if os.environ.get("TABS_COMPILE_ALL") else [next(in_turn)]:
                binary = Binary(source, tile, *inputs)
                name = f"vote {source} {tile.draws} {binary.dtype} {binary.layout}" + " unaligned" * (
                    not binary.aligned
                )
                yield name, *vote_source(triton_launch.problem_for(binary), binary, target)
    options = crf_launch.compiler_options(target.backend)
    for tags in crf_launch.WARPS:
        potentials, path, costs = CRFCase("", tags=tags).build()
        sums, paths = (
            crf_launch.sum_arguments(potentials, path, potentials.empty_sums(True)),
            crf_launch.viterbi_arguments(potentials, path, costs, path),
        )
        yield f"crf sums {tags}", *specialise(crf_launch.sum_kernel, target, **sums, **options)
        yield f"crf viterbi {tags}", *specialise(crf_launch.viterbi_kernel, target, **paths, **options)
    for dtype in draw_launch.DTYPES:
        arguments = draw_launch.arguments(torch.ones(99, 48, dtype=dtype), RowDraw(0.1, 0.5), 32)
        yield f"draw {dtype}", *specialise(draw_launch.draw_kernel, target, **arguments)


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
    """How many binaries the first-use check and calls of other sizes, seeds, strides and options need together."""
    varied = [
        Case("", lengths=(1,), seed=1, n_samples=1, hidden=16),
        Case("", lengths=(16,) * 16, seed=2**40, classes=16, hidden=768),
        Case("", lengths=(5, 300, 2), seed=-3, screen=False, threshold=0.0, hidden=4),
    ]
    problems = [dataclasses.replace(case, layout="mask").problem() for case in varied]
    whole = problems[1]
    problems.append(
        whole._replace(features=whole.features[1:], mask=whole.mask[1:], student_labels=whole.student_labels[1:])
    )
    problems.append(whole._replace(bias_mu=torch.zeros(17)[1:], mask=whole.mask.new_ones(257)[1:].view(16, 16)))
    (binary,) = {triton_launch.plan_for(problem).binary for problem in problems}
    problems.append(triton_launch.problem_for(binary))
    return len({vote_source(problem, binary, target_of("sm_80"))[0].hash() for problem in problems})


def key_of(card, source, options):
    files = sorted(Path(tabs_kernels.__file__).parent.rglob("triton_*.py"))
    settings = {name: value for name, value in vars(options).items() if name != "extern_libs"}  # those are paths
    parts = [triton.__version__, card, source.hash(), settings, *(path.read_text(encoding="utf-8") for path in files)]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def facts_of(card, record):
    for name, source, options in shipped(target_of(card)):
        key = key_of(card, source, options)
        facts = record.get(key) or describe(triton.compile(source, target=target_of(card), options=options.__dict__))
        yield key, {"card": card, "name": name, **facts}


if __name__ == "__main__":
    if sys.argv[1] == "--record":
        found = [pair for card in sys.argv[2:] for pair in facts_of(card, {})]
        RECORD.write_text("{\n" + ",\n".join(f'"{key}": {json.dumps(facts)}' for key, facts in found) + "\n}\n")
    else:
        record = {} if os.environ.get("TABS_COMPILE_ALL") else json.loads(RECORD.read_text())
        for card in sys.argv[1:]:
            print(*(json.dumps(facts) for _, facts in facts_of(card, record)), sep="\n")
