"""What a Selector tells a loop that is going wrong: the likely cause and the cure, once for each topic."""

import warnings

_USE_INDICES = "Take the batches from selector.loader(...), and pass their indices= to selector.observe"


class LoopWarnings:
    def __init__(self) -> None:
        self._given: set[str] = set()

    def wrong_rows(self, cause: str, were_counted: bool) -> None:
        cure = _USE_INDICES if were_counted else "indices= must hold each row's place in the Selector's data set"
        self._warn("rows", f"the rows are not the sentences expected, so the epoch's are kept. Likely {cause}. {cure}")

    def wrong_scan(self) -> None:
        self._warn(
            "rows",
            "the scan's rows are not the sentences asked for, so all are kept. Likely the collate function sorts, "
            "drops or packs rows: give Selector one that does not",
        )

    def reopened(self) -> None:
        self._warn(
            "rows",
            "the loader was opened again in the middle of an epoch, after a `break` or for a second pass. It gives "
            "the rest of that epoch, and sentences whose rows are in doubt are kept. Call selector.end_epoch() "
            f"after a break that ends an epoch, and use another loader for other passes. Or: {_USE_INDICES}",
        )

    def unclear_pass(self) -> None:
        self._warn(
            "pass",
            "the model ran on several batches before observe, and it is unclear which pass the labels belong to, so "
            "the batch's sentences are kept. Call observe straight after the training pass, or pass features= "
            "and logits=",
        )

    def unobserved_epoch(self) -> None:
        self._warn("unobserved", "an epoch passed without selector.observe(labels), so it is repeated")

    def skipping_without_state(self) -> None:
        self._warn(
            "skipping",
            "skip_first_batches skips nothing, since the selector's state was not loaded and it begins anew: "
            "call accelerator.register_for_checkpointing(selector)",
        )

    def empty_epochs(self, batches: int) -> None:
        self._warn(
            "empty",
            f"the run is finished after {batches} batches, and every further epoch is empty. Epochs shrink, so a step "
            "count that was planned for all the data, such as max_train_steps, is never reached: stop on "
            "selector.finished, and use selector.lr_schedule",
        )

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._given:
            self._given.add(topic)
            warnings.warn(f"tabs: {message}", stacklevel=3)
