"""The reference's recursions are already batched torch. This back end runs them in float32, on any device."""

from tabs_kernels.crf.reference import forward_backward, obstacle, viterbi

__all__ = ["forward_backward", "obstacle", "viterbi"]
