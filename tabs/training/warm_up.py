"""A rehearsal before the clock starts, so that neither a budget nor the first run of a comparison pays for it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from tabs.data.batching import sorted_by_length
from tabs.models.tagger import Example, Tagger, positions
from tabs.selection.selector import Selector
from tabs.training.settings import SelectionSettings

_BATCHES = 8


def warm_up(
    tagger: Tagger,
    examples: Sequence[Example],
    selection: SelectionSettings,
    batch_size: int,
    loss: Callable[[Tensor, Tensor], Tensor],
    autocast: Callable[[], torch.autocast],
) -> None:
    """Batches of all lengths, and a selection. The model and the random streams stay as they are."""
    longest_first = sorted(examples, key=lambda example: -len(example.encoded))
    sample = longest_first[:: max(1, len(examples) // (_BATCHES * batch_size))]
    lengths, device = positions(sample), tagger.device
    selector = Selector(
        tagger,
        sample,
        **vars(replace(selection, epochs=2, budget=None)),
        head=tagger.student.classifier,
        collate_fn=tagger.collate,
        lengths=lengths,
    )
    parameters = [parameter for parameter in tagger.parameters() if parameter.requires_grad]
    buffers = [(buffer, buffer.clone()) for buffer in tagger.buffers()]
    tagger.train()
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        for indices in selector.batch_sampler(lambda chosen: sorted_by_length(chosen, lengths, batch_size)):
            batch = tagger.collate([sample[index] for index in indices])
            with autocast():
                losses = tagger(**batch, loss=loss)
            torch.autograd.grad(losses @ selector.observe(batch["labels"]), parameters, allow_unused=True)
        with autocast():
            selector.end_epoch()
    selector.close()
    for buffer, before in buffers:
        buffer.copy_(before)
