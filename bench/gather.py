"""Gathers what `make gpu-check` needs on a machine that has torch and transformers, but no network.

python -m bench.gather FOLDER [--corpus FOLDER] [--model NAME] [--features FILE] [--python 3.12]
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

# What reading and scoring a corpus import, beyond the usual scientific stack.
_WHEELS = ["chardet", "pytimeparse2", "rapidfuzz", "sentencex", "tabulate", "xopen", "backports.zstd"]
_SOURCE_ONLY = ["seqeval"]
_PLATFORMS = [f"manylinux{version}_x86_64" for version in ("_2_28", "_2_27", "_2_24", "_2_17", "2014")]


def gather_packages(folder: Path, python: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)  # two versions of one package would be mixed
    pip, common = [sys.executable, "-m", "pip"], ["--quiet", "--no-deps"]
    target = ["--only-binary=:all:", "--python-version", python, *(f"--platform={name}" for name in _PLATFORMS)]
    subprocess.run([*pip, "download", *common, *target, "--dest", folder, *_WHEELS], check=True)
    subprocess.run([*pip, "wheel", *common, "--wheel-dir", folder, *_SOURCE_ONLY], check=True)


def unpacked_packages(carried: Path) -> Path:
    """Unpacks the wheels into a folder for PYTHONPATH, so that nothing is installed."""
    folder = Path(tempfile.mkdtemp(prefix="tabs-carried-"))
    for wheel in (carried / "wheels").glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
    return folder


def gather_model(folder: Path, name: str) -> None:
    """Saves the encoder alone, in fp16, which halves its size."""
    import transformers

    transformers.AutoModel.from_pretrained(name).half().save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)


def gather_features(path: Path, corpus: Path) -> None:
    """Saves a trained BERT-base's features for every tenth sentence."""
    import torch

    import tabs
    from bench.race import TRAINED
    from tabs.benchmarks.workloads import sample_of
    from tabs.models.tagger import Tagger

    tenth = sample_of(Tagger.load(TRAINED), tabs.read(corpus).sentences[::10], TRAINED)
    torch.save((tenth.features, tenth.lengths, tenth.mu, tenth.bias), path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--corpus", type=Path, help="a folder with train.txt and dev.txt")
    parser.add_argument("--model", help="a pretrained encoder, by name or folder")
    parser.add_argument("--features", type=Path, help="an English corpus, on whose features the vote is to be timed")
    parser.add_argument("--python", default="3.12", help="the other machine's version")
    given = parser.parse_args()
    gather_packages(given.folder / "wheels", given.python)
    if given.corpus:
        (given.folder / "corpus").mkdir(exist_ok=True)
        for name in ("train.txt", "dev.txt"):
            shutil.copyfile(given.corpus / name, given.folder / "corpus" / name)
    if given.model:
        gather_model(given.folder / "model", given.model)
    if given.features:
        gather_features(given.folder / "features.pt", given.features)
    size = sum(path.stat().st_size for path in given.folder.rglob("*") if path.is_file())
    print(f'gathered {size / 2**20:.1f} MiB; there, run: make gpu-check FLAGS="--carried {given.folder}"')


if __name__ == "__main__":
    main()
