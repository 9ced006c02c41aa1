import pytest
import torch

import tabs
from tabs_kernels.noise import LOGIT_STREAM, WEIGHT_STREAM, normals, philox

stats = pytest.importorskip("scipy.stats")


@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [  # Random123's known-answer vectors
        (0, [0, 0, 0, 0], [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        (-1, [0xFFFFFFFF] * 4, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (
            0x299F31D0A4093822,
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ],
)
def test_philox_gives_the_published_words(key, counter, expected):
    assert [int(word) for word in philox(key, *torch.tensor(counter))] == expected


@pytest.mark.parametrize("seed", [0, 1, 2**64 - 1])
def test_is_standard_normal(seed):
    values = tabs.noise(seed, 32, 9, 768).flatten().double()
    assert stats.kstest(values, "norm").pvalue > 1e-3
    assert stats.normaltest(values).pvalue > 1e-3
    assert stats.binomtest(int((values.abs() > 3.5).sum()), len(values), 2 * stats.norm.sf(3.5)).pvalue > 1e-3


def largest_correlation_in_sigmas(rows):
    rows = rows.flatten(1).double()
    correlations = [torch.corrcoef(values).fill_diagonal_(0).abs().max() for values in (rows, rows.square())]
    return max(correlations) * rows.shape[1] ** 0.5


@pytest.mark.parametrize("axis", [0, 1, 2], ids=["draws", "classes", "hidden units"])
def test_is_independent_along_each_axis(axis):
    assert largest_correlation_in_sigmas(tabs.noise(3, 64, 64, 63).movedim(axis, 0)) < 5


def test_is_independent_between_seeds_streams_and_distant_tokens():
    seeds = [*range(12), 2**32, 2**32 + 1, 2**62]
    rows = [
        normals(seed, stream, torch.arange(9), 128, 8) for seed in seeds for stream in (WEIGHT_STREAM, LOGIT_STREAM)
    ]
    rows.append(normals(0, LOGIT_STREAM, torch.arange(9) + 2**32, 128, 8))
    assert largest_correlation_in_sigmas(torch.stack(rows)) < 5


def test_a_smaller_request_is_a_corner_of_a_larger_one():
    small = tabs.noise(5, 3, 2, 6)
    assert (small.shape, small.dtype) == ((3, 2, 7), torch.float32)
    assert torch.equal(small, tabs.noise(5, 8, 4, 20)[:3, :2, :7])
