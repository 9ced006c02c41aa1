"""The page of suspected labels."""

from collections.abc import Sequence
from typing import Any

from tabs.reports import html


def audit_page(name: str, listed: Sequence[dict[str, Any]]) -> str:
    parts = [html.element("p", f"{name}, worst first. A marked word shows its tag, then the suggested one.")]
    for item in listed:
        heading = f"Sentence {item['sentence']}, line {item['line']}, margin {item['margin']:.1f}"
        parts.append(html.sentence(heading, item["tokens"], item["tags"], item["suggested"]))
    return html.page("Labels that may be wrong", *parts)
