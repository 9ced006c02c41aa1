"""The model card that a saved model carries."""

import re
from pathlib import Path
from typing import Any

from tabs import storage
from tabs.models.bilstm import BiLSTMStudent
from tabs.models.integrity import CARD_TITLE
from tabs.models.settings import BILSTM
from tabs.models.tagger import Tagger
from tabs.reports.text import overlap_lines, printable, score_name

_PIPELINE = """
The same answers, from transformers:

```python
import tabs
from transformers import pipeline

pipeline("token-classification", FOLDER, pipeline_class=tabs.Pipeline)("Some text to tag.")
```
"""
_WITHOUT_TABS = """
Where tabs is not installed, pass `aggregation_strategy="first"` in place of `pipeline_class`. Give that a sentence
at a time, since it drops what is past the model's length.
"""


def save_card(folder: Path, metrics: dict[str, Any], tagger: Tagger) -> None:
    settings, is_transformer = metrics["settings"], not isinstance(tagger.student, BiLSTMStudent)
    for_transformers = is_transformer and settings["head"] == "softmax"
    scored = [split for split in ("dev", "test") if metrics[split]]
    lines = [f"{score_name(metrics, split)}: {100 * metrics[split]['f1']:.2f}" for split in scored]
    scores = "".join(f"- {line}\n" for line in lines + overlap_lines(metrics))
    library = "library_name: transformers" if for_transformers else "tags: [tabs]"
    card = (
        f"---\npipeline_tag: token-classification\n{library}\n---\n\n"
        f"{CARD_TITLE}\n\n"
        f"- student: {_public_name(settings['model'])}, with the {settings['head']} head\n"
        f"- data: {metrics['training_sentences']} sentences\n"
        f"- selection: {settings['select']}, {metrics['steps']} steps\n"
        f"- tags: {', '.join(map(_code, tagger.labels))}\n{scores}\n"
        '```python\nimport tabs\n\ntabs.load(FOLDER).predict("Some text to tag.")\n```\n'
        + _PIPELINE * is_transformer
        + _WITHOUT_TABS * for_transformers
    )
    storage.write_text(folder / "README.md", card)


def _public_name(model: str) -> str:
    """Hides a local path, since that may name a person, a client or a data set."""
    is_on_the_hub = re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", model) and not storage.user_path(model).is_dir()
    return _code(model) if model == BILSTM or is_on_the_hub else "a model from a local folder"


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {printable(text)} {fence}"
