"""Installs the last commit in each way that a user might, in new environments outside the checkout, and trains."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
CORPUS = "Ada B-PER\nleft O\nOslo B-LOC\n\nin O\nLima B-LOC\nmet O\nBo B-PER\n\n" * 100
TRAIN = "train --train corpus --dev corpus --model bilstm --embedding-size 16 --hidden-size 16 --lr 0.03 --out run"


def run(*command, folder, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    done = subprocess.run(list(map(str, command)), cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def environment_with(requirement, folder, **variables):
    run(sys.executable, "-m", "venv", "env", folder=folder)
    run(
        "env/bin/pip",
        "install",
        "--no-compile",
        "--constraint",
        ROOT / "constraints.txt",
        requirement,
        folder=folder,
        **variables,
    )


def check_training(folder, backend):
    (folder / "corpus").write_text(CORPUS)
    run("env/bin/tabs", *TRAIN.split(), "--overwrite", folder=folder)
    metrics = json.loads((folder / "run" / "metrics.json").read_text())
    assert (metrics["backend"], metrics["dev"]["f1"]) == (backend, 1.0), metrics["backend"]
    (folder / "text").write_text("Ada left Oslo\n")
    assert json.loads(run("env/bin/tabs", "predict", "run", "text", folder=folder))["tags"] == ["B-PER", "O", "B-LOC"]
    (packages,) = folder.glob("env/lib/*/site-packages")
    for shipped in ("tabs/py.typed", "tabs_kernels/py.typed", "tabs_select-*.dist-info/licenses/LICENSE"):
        assert list(packages.glob(shipped)), shipped


def main(scratch):
    run("git", "clone", ROOT, "clone", folder=scratch)
    environment_with("build", scratch)
    run("env/bin/python", "-m", "build", "--outdir", "dist", "clone", folder=scratch)
    (wheel,), (sdist,) = scratch.glob("dist/*.whl"), scratch.glob("dist/*.tar.gz")
    for name, source in (("a wheel", wheel), ("an sdist", sdist), ("a git URL", f"git+{(scratch / 'clone').as_uri()}")):
        with tempfile.TemporaryDirectory() as folder:
            environment_with(source, folder)
            check_training(Path(folder), "cpu")
        print(f"from {name}: trains on the cpu back end, and predicts", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        environment_with(sdist, folder, CC="/no/compiler")
        run("env/bin/pip", "uninstall", "--yes", "triton", folder=folder)  # if torch brought one
        check_training(Path(folder), "torch")
        results = json.loads(run("env/bin/tabs", "verify", "--json", folder=folder))["results"]
        missing = {result["backend"]: result["missing"] for result in results if result["status"] == "missing"}
        assert set(missing) == {"cpu", "triton"}, missing
    print(
        "without a C compiler and Triton: trains on the torch back end; tabs verify says", *missing.values(), sep="\n  "
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
