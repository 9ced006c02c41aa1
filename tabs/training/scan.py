"""A pass of the student over every sentence, for a sampler that needs one."""

from collections.abc import Sequence

from tqdm import tqdm

from tabs.data.batching import for_inference
from tabs.models.batch import Example, token_counts
from tabs.models.tagger import INFERENCE_TOKENS, Tagger
from tabs.selection.distributed import World
from tabs.selection.scorer import ModelOutputs
from tabs.selection.selection import Scan


def scan(tagger: Tagger, examples: Sequence[Example], bf16: bool, world: World) -> Scan:
    batches = world.own_part(for_inference(token_counts(examples), INFERENCE_TOKENS))
    for ids in tqdm(batches, desc="voting", leave=False, delay=1, disable=True if world.rank else None):
        batch, features, scores = tagger.scored(examples, ids, bf16)
        yield batch.ids, ModelOutputs(features, scores, batch.labels)
