"""Export to ONNX, checked in onnxruntime before it counts as written."""

import tempfile
import warnings
from pathlib import Path

import torch

from tabs.data.corpus import Sentence
from tabs.errors import InputError
from tabs.models.batch import pack
from tabs.models.heads import Softmax
from tabs.models.tagger import Tagger

_EXAMPLE = [["One", "small", "example", "."], ["Another", "one"]]
_CHECK = [["Yet", "another", ",", "rather", "longer", "sentence", "in", "1999", "."], ["Short"], ["And", "a", "third"]]


def export(tagger: Tagger, path: Path) -> None:
    try:
        import onnxruntime
    except ImportError as error:
        raise InputError("exporting to ONNX needs onnx and onnxruntime: install tabs with its onnx extra") from error
    if not isinstance(tagger.head, Softmax):
        raise InputError(f"only the softmax head can be exported; {type(tagger.head).__name__} decodes with a loop")
    module, example = _inputs(tagger, _EXAMPLE)
    _, check = _inputs(tagger, _CHECK)
    axes = {name: {0: "batch", 1: "length"} for name in [*example, "logits"]}
    with tempfile.TemporaryDirectory(dir=path.parent) as folder, warnings.catch_warnings(action="ignore"):
        unfinished = Path(folder) / path.name
        # The tracing exporter: the newer one fixes an LSTM's length to the example's.
        torch.onnx.export(
            module,
            (*example.values(),),
            unfinished,
            input_names=list(example),
            output_names=["logits"],
            dynamic_axes=axes,
            dynamo=False,
        )
        (found,) = onnxruntime.InferenceSession(unfinished).run(
            None, {name: value.numpy() for name, value in check.items()}
        )
        with torch.no_grad():
            gap = (module.eval()(*check.values()) - torch.from_numpy(found)).abs().max()
        if not gap < 1e-3:
            raise InputError(f"this model does not export faithfully: its logits differ by {gap:.2g} in onnxruntime")
        for file in Path(folder).iterdir():  # a model over 2 GB has its weights in further files
            file.replace(path.parent / file.name)


def _inputs(tagger: Tagger, sentences: list[list[str]]) -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    examples = tagger.examples([Sentence(words, []) for words in sentences])
    return tagger.student.for_export(pack(examples, range(len(examples)), tagger.device))
