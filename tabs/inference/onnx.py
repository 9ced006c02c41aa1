"""Export to ONNX, checked in onnxruntime before it counts as written."""

import tempfile
import warnings
from pathlib import Path

import torch

from tabs.data.corpus import Sentence
from tabs.errors import InputError
from tabs.inference.viterbi import WithViterbi
from tabs.models.batch import pack
from tabs.models.heads import CRF, Softmax
from tabs.models.tagger import Tagger

_EXAMPLE = [["One", "small", "example", "."], ["Another", "one"]]
_CHECK = [["Yet", "another", ",", "rather", "longer", "sentence", "in", "1999", "."], ["Short"], ["And", "a", "third"]]


def export(tagger: Tagger, path: Path) -> None:
    try:
        import onnxruntime
    except ImportError as error:
        raise InputError("exporting to ONNX needs onnx and onnxruntime: install tabs with its onnx extra") from error
    if not isinstance(tagger.head, Softmax | CRF):
        raise InputError(
            f"only the softmax and CRF heads can be exported; {type(tagger.head).__name__} searches a beam"
        )
    (scorer, example), (_, check) = _inputs(tagger, _EXAMPLE), _inputs(tagger, _CHECK)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder, warnings.catch_warnings(action="ignore"):
        module, outputs = scorer, ["logits"]
        if isinstance(tagger.head, CRF):
            module, outputs = WithViterbi(scorer, tagger.head), ["logits", "tags"]
        unfinished = Path(folder) / path.name
        # The tracing exporter: the newer one fixes an LSTM's length to the example's.
        torch.onnx.export(
            module.eval(),
            (*example.values(),),
            unfinished,
            input_names=list(example),
            output_names=outputs,
            dynamic_axes={name: {0: "batch", 1: "length"} for name in [*example, *outputs]},
            dynamo=False,
        )
        if "input_ids" in example:
            _make_token_types_optional(unfinished)
        quiet = onnxruntime.SessionOptions()
        quiet.log_severity_level = 3  # it warns of every input that has a default
        session = onnxruntime.InferenceSession(unfinished, quiet)
        found = session.run(None, {name: values.numpy() for name, values in check.items()})
        logits, *tags = map(torch.from_numpy, found)
        words = check.pop("word_mask", None)
        with torch.no_grad():
            gap = (scorer.eval()(*check.values()) - logits).abs().max()
        if not gap < 1e-3:
            raise InputError(f"this model does not export faithfully: its logits differ by {gap:.2g} in onnxruntime")
        if tags and not torch.equal(tags[0], tagger.head.decode(logits, words)):
            raise InputError("this model does not export faithfully: its best tags differ in onnxruntime")
        for file in Path(folder).iterdir():  # a model over 2 GB has its weights in further files
            file.replace(path.parent / file.name)


def _make_token_types_optional(path: Path) -> None:
    """Some tokenizers give `token_type_ids` and others do not. An input with an initializer may be left out."""
    import onnx

    name, model = "token_type_ids", onnx.load(path, load_external_data=False)
    if all(given.name != name for given in model.graph.input):  # the model has no use for them
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.INT64, ["batch", "length"]))
    model.graph.initializer.append(onnx.helper.make_tensor(name, onnx.TensorProto.INT64, [1, 1], [0]))
    onnx.save(model, path)


def _inputs(tagger: Tagger, sentences: list[list[str]]) -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    examples = tagger.examples([Sentence(words, []) for words in sentences])
    scorer, inputs = tagger.student.for_export(pack(examples, range(len(examples)), tagger.device))
    if isinstance(tagger.head, CRF):
        shape = next(iter(inputs.values())).shape
        inputs["word_mask"] = torch.arange(shape.numel()).view(shape) % 3 > 0  # with gaps, as sub-words leave them
    return scorer, inputs
