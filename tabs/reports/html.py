"""Self-contained pages, from the templates beside this file. Whatever is passed as text is escaped."""

from typing import Any


def page(template: str, title: str, **values: Any) -> str:
    import jinja2

    loader = jinja2.PackageLoader("tabs.reports")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    return pages.get_template(f"{template}.html").render(title=title, **values) + "\n"
