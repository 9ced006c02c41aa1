"""The ways to compute a vote that a torch user would write. Each gives all six results, with its own random draws.

A rival takes the inputs once, outside the timing, and returns the function that is timed.
"""

import importlib
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import linear, softplus

from tabs.benchmarks.workloads import Inputs

Results = tuple[Tensor, ...]
Timed = Callable[[], Results]
Finish = Callable[[Tensor, Tensor], Results]


def _finisher(x: Inputs) -> Finish:
    """The index tables are made before the timing, which favours the rivals."""
    sentence_of, sentences, classes = torch.repeat_interleave(x.offsets.diff()), len(x.offsets) - 1, len(x.mu)
    keys = torch.randint(2**53, sentence_of.shape, device=sentence_of.device)

    def finish(labels: Tensor, tags: Tensor) -> Results:
        """From `tags`, [tokens, draws], to frequencies and flags. Sequences are compared by a random linear hash."""
        counts = tags.new_zeros(len(tags), classes).scatter_add_(1, tags, torch.ones_like(tags))
        hashes = tags.new_zeros(sentences, x.draws).index_add_(0, sentence_of, tags * keys[:, None])
        frequency = (hashes[:, :, None] == hashes[:, None, :]).sum(dim=2, dtype=torch.int16).amax(dim=1) / x.draws
        token_disagrees = labels != x.student_labels
        disagrees = labels.new_zeros(sentences).index_add_(0, sentence_of, token_disagrees.long()) > 0
        return labels, counts.amax(dim=1) / x.draws, token_disagrees, frequency, disagrees, disagrees | (frequency < 1)

    return finish


def _draw(mu: Tensor, rho: Tensor, draws: int) -> Tensor:
    return torch.addcmul(mu, softplus(rho), torch.randn(draws, *mu.shape, device=mu.device))


def _stacked_tags(h: Tensor, weights: Tensor, biases: Tensor) -> Tensor:
    logits = linear(h, weights.flatten(0, 1), biases.flatten())
    return logits.view(len(h), *biases.shape).max(dim=2).indices


def per_draw(x: Inputs) -> Timed:
    finish = _finisher(x)

    def run() -> Results:
        h = x.features.float()
        pairs = zip(_draw(x.mu, x.rho, x.draws), _draw(x.bias_mu, x.bias_rho, x.draws), strict=True)
        tags = torch.stack([linear(h, weights, bias).argmax(dim=1) for weights, bias in pairs], dim=1)
        return finish(linear(h, x.mu, x.bias_mu).argmax(dim=1), tags)

    return run


def bayesian_torch(x: Inputs) -> Timed:
    layers = importlib.import_module("bayesian_torch.layers")
    layer = layers.LinearReparameterization(x.mu.shape[1], len(x.mu)).to(x.mu.device).requires_grad_(False)
    for name, value in (("mu_weight", x.mu), ("rho_weight", x.rho), ("mu_bias", x.bias_mu), ("rho_bias", x.bias_rho)):
        getattr(layer, name).copy_(value)
    finish = _finisher(x)

    def run() -> Results:
        h = x.features.float()
        tags = torch.stack([layer(h, return_kl=False).argmax(dim=1) for _ in range(x.draws)], dim=1)
        return finish(linear(h, x.mu, x.bias_mu).argmax(dim=1), tags)

    return run


def _stacked(features: Tensor, mu: Tensor, bias_mu: Tensor, weights: Tensor, biases: Tensor, finish: Finish) -> Results:
    h = features.to(weights.dtype)
    return finish(linear(h, mu, bias_mu).argmax(dim=1), _stacked_tags(h, weights, biases))


def stacked(x: Inputs, function: Callable[..., Results] = _stacked, dtype: torch.dtype = torch.float32) -> Timed:
    finish, mu, bias_mu = _finisher(x), x.mu.to(dtype), x.bias_mu.to(dtype)

    def run() -> Results:
        weights, biases = _draw(x.mu, x.rho, x.draws), _draw(x.bias_mu, x.bias_rho, x.draws)
        return function(x.features, mu, bias_mu, weights.to(dtype), biases.to(dtype), finish)

    return run


def compiled(x: Inputs, dtype: torch.dtype = torch.float32) -> Timed:
    torch.compiler.reset()
    return stacked(x, torch.compile(_stacked, fullgraph=True, dynamic=False), dtype)


def in_tf32(function: Timed) -> Timed:
    def run() -> Results:
        before = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("high")
        try:
            return function()
        finally:
            torch.set_float32_matmul_precision(before)

    return run


def as_graph(x: Inputs, function: Timed) -> Timed:
    """Each replay makes new draws, since torch advances its generator for it."""
    if not x.features.is_cuda:
        return function
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.no_grad(), torch.cuda.stream(stream):
        for _ in range(3):
            function()
    with torch.no_grad(), torch.cuda.graph(graph, stream=stream):
        results = function()

    def run(kept: Timed = function) -> Results:  # `kept` keeps alive the tensors that the graph reads
        graph.replay()
        return results

    return run


def screened(x: Inputs) -> Timed:
    """The stacked product, for only those tokens whose best class leads by less than six standard deviations."""
    finish = _finisher(x)

    def run() -> Results:
        h = x.features.float()
        top = linear(h, x.mu, x.bias_mu).topk(2, dim=1)
        spread = (torch.linalg.vector_norm(h, dim=1) * softplus(x.rho.max())).hypot(softplus(x.bias_rho.max()))
        unsure = (top.values[:, 0] - top.values[:, 1] <= 6 * 2**0.5 * spread).nonzero().squeeze(1)
        tags = top.indices[:, :1].repeat(1, x.draws)
        tags[unsure] = _stacked_tags(h[unsure], _draw(x.mu, x.rho, x.draws), _draw(x.bias_mu, x.bias_rho, x.draws))
        return finish(top.indices[:, 0], tags)

    return run


def sampled_logits(x: Inputs) -> Timed:
    """Local reparameterisation. It makes tokens independent, so it is a rival only to sampling="logits"."""
    finish = _finisher(x)

    def run() -> Results:
        h = x.features.float()
        mean = linear(h, x.mu, x.bias_mu)
        spread = linear(h.square(), softplus(x.rho).square(), softplus(x.bias_rho).square()).sqrt()
        noise = torch.randn(len(h), x.draws, len(x.mu), device=h.device)
        return finish(mean.argmax(dim=1), torch.addcmul(mean[:, None], spread[:, None], noise).max(dim=2).indices)

    return run


RIVALS: dict[str, Callable[[Inputs], Timed]] = {
    "product per draw": per_draw,
    "bayesian-torch": bayesian_torch,
    "stacked": stacked,
    "stacked, compiled": compiled,
    "stacked, screened": screened,
    "sampled logits": sampled_logits,
}
# For a GPU. They are less exact than we are, which favours them. No graph can hold the screen, whose sizes vary.
REDUCED_PRECISION: dict[str, Callable[[Inputs], Timed]] = {
    "stacked, tf32": lambda x: in_tf32(stacked(x)),
    "stacked, bf16": lambda x: stacked(x, dtype=torch.bfloat16),
    "stacked, screened, tf32": lambda x: in_tf32(screened(x)),
    "stacked, tf32, graph": lambda x: as_graph(x, in_tf32(stacked(x))),
    "stacked, bf16, graph": lambda x: as_graph(x, stacked(x, dtype=torch.bfloat16)),
    "stacked, compiled, tf32, graph": lambda x: as_graph(x, in_tf32(compiled(x))),
    "stacked, compiled, bf16, graph": lambda x: as_graph(x, compiled(x, torch.bfloat16)),
}


def largest_tensor_bytes(name: str, x: Inputs) -> int:
    """Every rival compares each sentence's draws in pairs, and some hold every token's logits under every draw."""
    holds_logits = name.startswith(("stacked", "sampled"))
    return max(len(x.offsets) * x.draws**2, holds_logits * 4 * len(x.features) * x.draws * len(x.mu))
