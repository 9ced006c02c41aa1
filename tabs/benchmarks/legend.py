"""Says what a report's columns and contenders are."""

from collections.abc import Iterable

_COLUMNS = (
    "A time is the median of its calls; beside it stand the fastest call and the slowest. Reads is that time over the "
    "time to read the features once. × is a rival's time over ours."
)
_CHECKED = (
    "Every contender's result was checked against ours: the same labels and CRF scores up to rounding, and the same "
    "frequencies up to the chance in its own draws."
)
# A contender's name is a list of these, with commas between.
_TERMS = {
    "tabs cpu": "our C kernel",
    "tabs triton": "our Triton kernel",
    "tabs torch": "our fallback in plain torch",
    "read": "one sum over the features, which no vote can beat",
    "product per draw": "a loop with one matrix product for each draw of the weights",
    "bayesian-torch": "that loop with the library's Bayesian layer",
    "stacked": "one matrix product with all the draws' weights side by side",
    "screened": "skips the draws for tokens whose best class leads by far, as we do",
    "no screen": "without that shortcut",
    "sampled logits": "draws each token's logits in place of the weights, which is another vote",
    "logits": "our form of sampled logits",
    "compiled": "under torch.compile",
    "tf32": "products in tf32, which are less exact than ours",
    "bf16": "products in bf16, which are less exact than ours",
    "graph": "replayed as a CUDA graph",
}


def legend(contenders: Iterable[str], has_failures: bool) -> list[str]:
    used = {term for name in contenders for term in name.split(", ")}
    checked = "The contenders listed as failed did not give our result, or did not run." if has_failures else _CHECKED
    return [_COLUMNS, checked, *(f"{term}: {meaning}" for term, meaning in _TERMS.items() if term in used)]
