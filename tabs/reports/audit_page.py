"""The page of suspected labels."""

from collections.abc import Sequence
from html import escape
from typing import Any

from tabs.reports import html


def audit_page(name: str, listed: Sequence[dict[str, Any]]) -> str:
    parts = [html.element("p", f"{name}, worst first. A marked word shows its tag, then the suggested one.")]
    for item in listed:
        words = [
            escape(word)
            if tag == suggested
            else f"<mark>{escape(word)} {html.element('small', f'{tag} → {suggested}')}</mark>"
            for word, tag, suggested in zip(item["tokens"], item["tags"], item["suggested"], strict=True)
        ]
        place = html.element("b", f"Sentence {item['sentence']}, line {item['line']}, margin {item['margin']:.1f}")
        parts.append(f'<p>{place}<br><span dir="auto">{" ".join(words)}</span></p>')
    return html.page("Labels that may be wrong", *parts)
