"""Times other tiles of the Triton vote beside the shipped ones, and prints a table row as each ends."""

import itertools

import torch
import triton.testing

from bench.report import figure, markdown_table
from bench.workloads import DEVICE, REHEARSAL, Workload, inputs
from tabs_kernels.vote import triton_launch
from tabs_kernels.vote.problem import Problem
from tabs_kernels.vote.triton_launch import Config, Tile

TILES = [
    Tile(tokens, classes, 32, hidden, warps)
    for (tokens, warps), classes, hidden in itertools.product([(64, 8), (128, 8), (64, 4), (32, 4)], [2, 4], [16, 32])
]
WORKLOADS = [Workload(f"{tokens} tokens", tokens=tokens) for tokens in (256, 4000, 200_000)]


def problem_of(workload: Workload) -> Problem:
    x = inputs(workload)
    return Problem(
        x.features, x.mu, x.rho, x.student_labels, None, x.offsets, None, x.bias_mu, x.bias_rho, 32, 1.0, 0, False, True
    )


def row(config: Config, problems: list[Problem]) -> list[str]:
    shipped = " (shipped)" if config.tile in triton_launch.TILES[config.design] else ""
    name = f"{config.design} {tuple(config.tile)}{shipped}"
    fault = triton_launch.self_check(config, DEVICE, torch.float32, problems[0].hidden)
    if fault:
        return [f"{name}: {fault.splitlines()[0]}", *["–"] * len(problems)]
    if DEVICE.type != "cuda":  # the interpreter is run, never timed
        return [f"{name}: {len(triton_launch.run(problems[0], config).selected)} sentences, not timed", "–"]
    times = [
        triton.testing.do_bench(lambda p=problem: triton_launch.run(p, config), 5, 30, return_mode="median")
        for problem in problems
    ]
    return [name, *map(figure, times)]


if __name__ == "__main__":
    chosen = [Workload("rehearsal", tokens=20, hidden=16)] if REHEARSAL else WORKLOADS
    problems = [problem_of(workload) for workload in chosen]
    print(markdown_table(["Design (tokens, classes, draws, hidden, warps)", *(f"{w.name}, ms" for w in chosen)], []))
    for tile, design in itertools.product(TILES[:1] if REHEARSAL else TILES, ("redraw", "bank")):
        print("| " + " | ".join(row(Config(design, tile), problems)) + " |", flush=True)
