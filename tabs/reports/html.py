"""The parts of a self-contained page. Whatever is passed as text is escaped."""

from collections.abc import Sequence
from html import escape

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin-top: 2rem }
p, li, td { overflow-wrap: anywhere } svg { max-width: 100%; height: auto }
.scroll { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; border-bottom: 1px solid #ddd; text-align: right; white-space: nowrap }
th:first-child, td:first-child { text-align: left }
mark { background: #ffe08a; padding: 0 .2em; border-radius: 3px } mark small { color: #555 }
"""


def page(title: str, *parts: str) -> str:
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>\n{element('h1', title)}\n"
        + "\n".join(parts)
        + "\n</html>\n"
    )


def element(tag: str, text: object) -> str:
    return f"<{tag}>{escape(str(text))}</{tag}>"


def sentence(heading: str, words: Sequence[str], tags: Sequence[str], others: Sequence[str]) -> str:
    """Marks each word whose tags differ, with both."""
    shown = (
        escape(word) if tag == other else f"<mark>{escape(word)} {element('small', f'{tag} → {other}')}</mark>"
        for word, tag, other in zip(words, tags, others, strict=True)
    )
    return f'<p>{element("b", heading)}<br><span dir="auto">{" ".join(shown)}</span></p>'


def table(rows: Sequence[Sequence[object]]) -> str:
    lines = ("".join(element("td" if at else "th", cell) for cell in row) for at, row in enumerate(rows))
    return '<div class="scroll"><table>' + "".join(f"<tr>{line}</tr>" for line in lines) + "</table></div>"
