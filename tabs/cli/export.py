"""tabs export"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--to", choices=["onnx"], required=True, help="the runtime")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="the file to write (default: model.onnx in the model's folder)"
    )


def run(arguments: argparse.Namespace) -> None:
    from tabs.inference import onnx
    from tabs.models.tagger import Tagger, model_folder

    folder = model_folder(arguments.model)
    path = arguments.out or (folder if folder.is_dir() else Path()) / "model.onnx"
    onnx.export(Tagger.load(arguments.model), path)
    print(f"wrote {path}")
