"""Tables in Markdown. Written by hand, since `make gpu-check` runs where nothing can be installed."""

from tabs.benchmarks.results import Results, Row, Table


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def sections(tables: list[Table], suffix: str = "") -> str:
    return "\n\n".join(f"## {title}{suffix}\n\n{markdown_table(header, rows)}" for title, header, rows in tables)


def every_table(rows: list[Row]) -> str:
    kinds = {"ms": "", "device_ms": ", by the device's time alone", "host_ms": ", by the host's time alone"}
    timed = (kind for kind in kinds if all(kind in row for row in rows))
    return "\n\n".join(sections(Results(rows, kind).tables(), kinds[kind]) for kind in timed)
