"""Self-contained pages, from the templates beside this file. Whatever is passed as text is escaped."""

import re
from pathlib import Path
from typing import Any

from tabs import storage

_START = re.compile(r'<!doctype html>\n<html lang="en"><meta charset="utf-8">.*?<title>(.*?)</title>')


def page(template: str, title: str, **values: Any) -> str:
    import jinja2

    loader = jinja2.PackageLoader("tabs.reports")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    return pages.get_template(f"{template}.html").render(title=title, **values) + "\n"


def title_of(path: Path) -> str:
    """The title of a page that tabs wrote, and "" for any other file."""
    found = _START.match(storage.opening(path))
    return found[1] if found else ""
