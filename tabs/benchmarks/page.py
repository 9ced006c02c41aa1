"""The results as one self-contained page, with its plots."""

import base64
import io
from typing import Any

import jinja2
from matplotlib.figure import Figure

from tabs.benchmarks.results import Results

MARK = '<meta name="generator" content="tabs bench">'
_PAGE = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(
    f"""<!doctype html>
<html lang="en"><meta charset="utf-8">{MARK}"""
    """<meta name="viewport" content="width=device-width, initial-scale=1"><title>tabs bench</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 62rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere }
h2 { font-size: 1.15rem; margin-top: 2rem } img { max-width: 100% } div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: .25rem .7rem; border-bottom: 1px solid #ddd; text-align: right }
tr > :first-child { text-align: left }
</style>
<h1>tabs bench</h1>
<p>{{ machine }}. Times are medians. A read is one sum over the features, and × is a rival's time over ours.</p>
{% for label, picture in plots.items() %}
<img alt="{{ label }}" src="data:image/png;base64,{{ picture }}">
{% endfor %}
{% for table in tables %}
<h2>{{ table.title }}</h2>
<div><table><tr>{% for cell in table.header %}<th>{{ cell }}</th>{% endfor %}</tr>
{% for row in table.rows %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}
</table></div>
{% endfor %}
{% for heading, lines in notes.items() if lines %}
<h2>{{ heading }}</h2>
<ul>{% for line in lines %}<li>{{ line }}</li>{% endfor %}</ul>
{% endfor %}
</html>
"""
)


def page(saved: dict[str, Any]) -> str:
    results = Results.of(saved)
    plots = {"How many times as fast the vote is as its rivals": ratio_plot(results)}
    plots |= {f"Each contender's time on {name}": _time_plot(results, name) for name in results.votes}
    return _PAGE.render(
        machine=saved["machine_info"]["tabs"],
        plots={label: _encoded(plot) for label, plot in plots.items()},
        tables=results.tables(),
        notes={"Failed": saved["failed"], "Skipped": saved["skipped"]},
    )


def ratio_plot(results: Results) -> Figure:
    names = list(results.votes)
    plot = Figure(figsize=(8, 1.5 + 0.28 * len(names)), layout="constrained")
    axes = plot.subplots()
    series = {
        "a product per draw": ("o", ["product per draw"] * len(names)),
        "one stacked product": ("s", ["stacked"] * len(names)),
        "the best rival": ("D", [results.best_rival(name) for name in names]),
    }
    for label, (marker, rivals) in series.items():
        axes.plot(
            [times or float("nan") for times in map(results.times_ours, names, rivals)], names, marker, label=label
        )
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel=f"times as fast as the rival; left of 1, {results.kernel} loses")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(alpha=0.3, which="both")
    plot.legend(loc="outside upper center", ncols=3, frameon=False)
    return plot


def _time_plot(results: Results, workload: str) -> Figure:
    times = {name: row["ms"] for name, row in results.votes[workload].items()}
    names = sorted(times, key=times.__getitem__, reverse=True)
    plot = Figure(figsize=(8, 0.9 + 0.25 * len(names)), layout="constrained")
    axes = plot.subplots()
    colours = ["C0" if name.startswith(results.kernel) else "C7" if name == "read" else "C1" for name in names]
    axes.bar_label(axes.barh(names, [times[name] for name in names], color=colours), fmt="{:,.3g}", padding=3)
    axes.set(xlabel=f"{workload}: milliseconds", xmargin=0.1)
    return plot


def _encoded(plot: Figure) -> str:
    picture = io.BytesIO()
    plot.savefig(picture, format="png", dpi=100, metadata={"Software": None})
    return base64.b64encode(picture.getvalue()).decode()
