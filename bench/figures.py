"""Measures the figures of docs/benchmarks.md, saves them in bench/results/training, and writes them into the page.

python -m bench.figures [NAME ...] --corpus FOLDER       # with CoNLL-2003's train.txt and dev.txt

Without a name, it only writes the page and the README's picture from what is saved.
"""

import argparse
import json
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from matplotlib.figure import Figure

from bench.one_line_tables import TABLES

ROOT = Path(__file__).parents[1]
RESULTS, PAGE = ROOT / "bench/results/training", ROOT / "docs/benchmarks.md"
_MINI = "--model sentence-transformers/all-MiniLM-L6-v2"
_BILSTM = "--model bilstm --embedding-size 64 --hidden-size 64 --layers 1 --char-features 32"
COMMANDS = {
    "selection": f"speedrun {_MINI} --out OUT --seeds 1 --auto 45 90 170 --all-data 90 170 300",
    "sparse": f"speedrun {_MINI} --out OUT --seeds 1 --only MISC --auto 25 45 80 --all-data 45 110 220",
    "bilstm": f"speedrun {_BILSTM} --out OUT --seeds 1 --unlimited",
    "loop": "loop_costs trainer --epochs 1 --seeds 2",
    "documents": "documents train --seeds 3",
    "long-text": "documents predict",
    "pipeline": "documents pipeline",
    "audit": "label_tools audit",
    "rank": "label_tools rank",
    "reading": "reading scale",
    "limits": "reading limits",
}
_PICTURED = {"selection": "CoNLL-2003", "sparse": "CoNLL-2003, one entity type"}


def measure(name: str, corpus: Path) -> None:
    import cpuinfo

    script, *flags = COMMANDS[name].replace("OUT", f"build/figures/{name}").split()  # a speedrun resumes from there
    data = ["--train", str(corpus / "train.txt"), "--dev", str(corpus / "dev.txt")]
    output = subprocess.check_output([sys.executable, "-m", f"bench.{script}", *flags, *data], text=True, cwd=ROOT)
    found = {
        "command": f"python -m bench.{COMMANDS[name]}",
        "processor": cpuinfo.get_cpu_info()["brand_raw"],
        "versions": {package: metadata.version(package) for package in ("torch", "transformers")},
        "output": output.strip().splitlines(),
    }
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps(found, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def saved(name: str) -> list[str]:
    return json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8"))["output"]


def filled(page: str) -> str:
    def block(found: re.Match[str]) -> str:
        lines = [TABLES[found[1]]()] if found[1] in TABLES else saved(found[1])
        return "\n".join([f"<!--{found[1]}-->", *lines, "", "<!--end-->"])

    return re.sub(r"<!--([\w-]+)-->\n.*?<!--end-->", block, page, flags=re.DOTALL)


def draw(path: Path) -> None:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, 2), _PICTURED.items(), strict=True):
        header, _, *rows = (line.strip("| ").split(" | ") for line in saved(name) if line.startswith("|"))
        for policy, label, colour in (("auto", "with selection", "C0"), ("none", "on all data", "C7")):
            own = [dict(zip(header, row, strict=True)) for row in rows if row[0] == policy]
            curve = ([float(row[column].split()[0]) for row in own] for column in ("seconds", "dev F1"))
            axes.plot(*curve, marker="o", color=colour, label=label)
        axes.set(title=f"MiniLM on {title}", xlabel="seconds of training", ylabel="dev F1", xlim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(COMMANDS))
    parser.add_argument("--corpus", type=Path)
    given = parser.parse_args()
    if set(given.names) - set(COMMANDS) or (given.names and not given.corpus):
        parser.error(f"give --corpus, and names among {', '.join(COMMANDS)}")
    for name in given.names:
        measure(name, given.corpus.resolve())
    PAGE.write_text(filled(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
    draw(ROOT / "docs/selection.png")


if __name__ == "__main__":
    main()
