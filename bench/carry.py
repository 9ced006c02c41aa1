"""Saves the real features of every tenth sentence, for a machine that has neither the model nor the corpus.

Usage: TABS_BENCH_CORPUS=test.txt python -m bench.carry FILE
"""

import sys

import torch

from bench.workloads import CORPUS, TRAINED_MODEL, real_features

if __name__ == "__main__":
    if len(sys.argv) != 2 or not CORPUS:
        sys.exit(__doc__)
    tenth = real_features(TRAINED_MODEL).every(10)
    torch.save((tenth.features, tenth.lengths, tenth.mu, tenth.bias), sys.argv[1])
    print(f"wrote {len(tenth.features):,} tokens to {sys.argv[1]}")
