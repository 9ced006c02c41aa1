"""tabs verify"""

import argparse
import json
import os
import sys

from tabs.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add(parser, flags.JSON)


def run(arguments: argparse.Namespace) -> int:
    import torch

    if not torch.cuda.is_available() and "triton" not in sys.modules:
        os.environ["TRITON_INTERPRET"] = "1"
    from tqdm import tqdm

    from tabs.reports.text import table
    from tabs_kernels import verification
    from tabs_kernels.crf.check import ROUNDING as CRF_ROUNDING
    from tabs_kernels.vote.problem import SCREEN_ERROR
    from tabs_kernels.vote.rounding import ROUNDING

    results = [check() for check in tqdm(verification.checks(), desc="verifying", leave=False, disable=None)]
    passed = not any(result.faults for result in results)
    if arguments.json:
        rows = [{**result._asdict(), "status": result.status} for result in results]
        print(json.dumps({"ok": passed, "rounding": ROUNDING, "screen_error": SCREEN_ERROR, "results": rows}, indent=1))
        return int(not passed)

    header = ["kernel", "back end", "run as", "result", "cases", "tokens", "near ties"]
    cells = [[r.kernel, r.backend, r.variant, r.status, r.cases, r.tokens, r.near_ties] for r in results]
    print(table([header, *cells], left=4))
    print(
        f"\nA token may differ from the reference only at a near tie: two top logits within {ROUNDING:.1e}·Σ|h|(|μ|+σ)."
    )
    print(f"The screen may add a wrong vote with probability at most {SCREEN_ERROR:.1e} a token; none is excused here.")
    print(f"The CRF's sums may be off by {CRF_ROUNDING:.1e} of the largest score for each token.")
    for result in results:
        for line in [result.missing] if result.missing else result.faults:
            print(f"{result.kernel}, {result.backend} {result.variant}: {line}")
    return int(not passed)
