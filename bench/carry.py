"""Saves the real features of every tenth sentence, for a machine that has neither the model nor the corpus.

Usage: TABS_BENCH_CORPUS=test.txt python -m bench.carry FILE
"""

import sys

import torch

from bench.workloads import CORPUS, TRAINED_MODEL, real_features

if __name__ == "__main__":
    if len(sys.argv) != 2 or not CORPUS:
        sys.exit(__doc__)
    features, lengths, mu, bias = real_features(TRAINED_MODEL)[0]
    tenth = torch.cat(features.split(lengths.tolist())[::10])
    torch.save((tenth, lengths[::10].clone(), mu, bias), sys.argv[1])
    print(f"wrote {len(tenth):,} tokens to {sys.argv[1]}")
