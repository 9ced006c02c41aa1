"""Export to ONNX, checked in onnxruntime before it counts as written."""

import tempfile
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from tabs.data.corpus import Sentence
from tabs.errors import InputError
from tabs.models.batch import IGNORED, pack
from tabs.models.heads import CRF, Softmax
from tabs.models.tagger import Tagger

_TOLERANCE = 1e-3  # of a logit; float32 rounding stays below it
_EXAMPLE = [["One", "small", "example", "."], ["Another", "one"]]
_CHECK = [["Yet", "another", ",", "rather", "longer", "sentence", "in", "1999", "."], ["Short"], ["And", "a", "third"]]


def export(tagger: Tagger, path: Path) -> None:
    try:
        import onnxruntime
    except ImportError as error:
        raise InputError("exporting to ONNX needs onnx and onnxruntime: install tabs with its onnx extra") from error
    if not isinstance(tagger.head, Softmax | CRF):
        head = type(tagger.head).__name__
        raise InputError(f"only the softmax and CRF heads can be exported; {head} searches a beam")
    (scorer, example), (_, check) = _inputs(tagger, _EXAMPLE), _inputs(tagger, _CHECK)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder, warnings.catch_warnings(action="ignore"):
        module, outputs = scorer, ["logits"]
        if isinstance(tagger.head, CRF):
            module, outputs = _WithViterbi(scorer, tagger.head), ["logits", "tags"]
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
        if not gap < _TOLERANCE:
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


class _WithViterbi(nn.Module):
    """Adds the CRF's decoding as a loop that ONNX can hold. The last input marks the words; other tags are -100."""

    def __init__(self, scorer: nn.Module, head: CRF) -> None:
        super().__init__()
        self.scorer, self._ignored = scorer, IGNORED
        potentials = head._potentials(torch.zeros(1, 1, head.num_tags), torch.ones(1, 1, dtype=torch.bool))
        self._steps = [values.detach() for values in (potentials.transitions, potentials.start, potentials.end)]
        self._best_paths = torch.jit.script(_best_paths)  # tracing would fix the length

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        logits, words = self.scorer(*inputs[:-1]), inputs[-1]
        return logits, self._best_paths(logits, words, *self._steps).masked_fill(~words, self._ignored)


def _best_paths(scores: Tensor, words: Tensor, transitions: Tensor, start: Tensor, end: Tensor) -> Tensor:
    best, has_begun = torch.zeros_like(scores[:, 0]), torch.zeros_like(words[:, :1])
    unchanged = torch.arange(scores.size(2)).expand_as(best)
    pointers: list[Tensor] = []
    for at in range(scores.size(1)):
        is_word = words[:, at].unsqueeze(1)
        through, before = (best.unsqueeze(2) + transitions).max(dim=1)
        best = torch.where(is_word, torch.where(has_begun, through, start) + scores[:, at], best)
        pointers.append(torch.where(is_word & has_begun, before, unchanged))
        has_begun = has_begun | is_word
    backwards, tag = torch.stack(pointers).flip(0), (best + end).argmax(dim=1, keepdim=True)
    path: list[Tensor] = []
    for at in range(scores.size(1)):
        path.append(tag)
        tag = backwards[at].gather(1, tag)
    return torch.cat(path, dim=1).flip(1)
