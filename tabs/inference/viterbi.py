"""The CRF's decoding as a graph with a loop, which ONNX can hold."""

import torch
from torch import Tensor, nn

from tabs.models.batch import IGNORED
from tabs.models.heads import CRF


class WithViterbi(nn.Module):
    """Its last input says which positions are words. It gives the logits, and the best tags with -100 elsewhere."""

    def __init__(self, scorer: nn.Module, head: CRF) -> None:
        super().__init__()
        self.scorer, self._ignored = scorer, IGNORED
        potentials = head._potentials(torch.zeros(1, 1, head.num_tags), torch.ones(1, 1, dtype=torch.bool))
        self._steps = [values.detach() for values in (potentials.transitions, potentials.start, potentials.end)]
        self._best_paths = torch.jit.script(_best_paths)  # tracing would fix the length

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        logits, words = self.scorer(*inputs[:-1]), inputs[-1]
        return logits, self._best_paths(logits, words, *self._steps).masked_fill(~words, self._ignored)


def _best_paths(scores: Tensor, words: Tensor, transitions: Tensor, start: Tensor, end: Tensor) -> Tensor:
    best, has_begun = torch.zeros_like(scores[:, 0]), torch.zeros_like(words[:, :1])
    unchanged = torch.arange(scores.size(2)).expand_as(best)
    pointers: list[Tensor] = []
    for at in range(scores.size(1)):
        is_word = words[:, at].unsqueeze(1)
        through, before = (best.unsqueeze(2) + transitions).max(dim=1)
        best = torch.where(is_word, torch.where(has_begun, through, start) + scores[:, at], best)
        pointers.append(torch.where(is_word & has_begun, before, unchanged))
        has_begun = has_begun | is_word
    backwards, tag = torch.stack(pointers).flip(0), (best + end).argmax(dim=1, keepdim=True)
    path: list[Tensor] = []
    for at in range(scores.size(1)):
        path.append(tag)
        tag = backwards[at].gather(1, tag)
    return torch.cat(path, dim=1).flip(1)
