"""What a sped-up encoder has saved."""

from dataclasses import dataclass


@dataclass
class Savings:
    """Counts over a sped-up model's training calls, as `tabs.savings` gives them.

    Args:
        calls: the encoder's calls in training mode. A recomputation under gradient checkpointing is not counted.
        selecting_calls: those that left some tokens out of the backward pass.
        padded_tokens: the size of their batches, padding included. The plain model trains on all of these.
        scanned_tokens: always 0, since a batch goes through the encoder once.
        trained_tokens: the tokens that the backward pass worked on, as the mean over the encoder's blocks.
        path: how the last call ran: "fused", "packed", "grouped", "padded", or "plain" for the model's own way.
        not_saved: a sentence for each saving that the last calls missed, with the reason and what would help.

    Example:
        >>> import tabs
        >>> print(tabs.Savings(10, 8, 1000, 0, 150, "fused"))
        Gradients for 15% of 1,000 padded tokens; 8 of 10 calls selected (fused path).
    """

    calls: int = 0
    selecting_calls: int = 0
    padded_tokens: int = 0
    scanned_tokens: int = 0
    trained_tokens: int = 0
    path: str = "plain"
    not_saved: tuple[str, ...] = ()

    def __str__(self) -> str:
        counts = (
            f"Gradients for {self.trained_tokens / max(1, self.padded_tokens):.0%} of {self.padded_tokens:,} padded "
            f"tokens; {self.selecting_calls:,} of {self.calls:,} calls selected"
        )
        return " ".join(
            [f"{counts if self.calls else 'No training call was counted'} ({self.path} path).", *self.not_saved]
        )


class Tally:
    """One call's part of the savings. It counts all `tokens` as trained until the backward pass reports its draws."""

    def __init__(self, savings: Savings, tokens: int) -> None:
        self._savings, self._tokens = savings, tokens
        self._drawn = self._offered = 0

    def add(self, drawn: int, rows: int) -> None:
        """Counts one block's draw. `rows` may include spare ones."""
        trained, has_selected = self._trained, self._drawn < self._offered
        self._drawn, self._offered = self._drawn + drawn, self._offered + max(drawn, min(rows, self._tokens))
        self._savings.trained_tokens += self._trained - trained
        self._savings.selecting_calls += self._drawn < self._offered and not has_selected

    @property
    def _trained(self) -> int:
        return round(self._tokens * self._drawn / self._offered) if self._offered else self._tokens
