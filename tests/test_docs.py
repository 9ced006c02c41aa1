"""The manual's examples run, and its links lead somewhere."""

import doctest
import inspect
import re
import shlex
from pathlib import Path

import pytest

import tabs
from bench import figures
from tabs.cli import build_parser
from tabs.models.tagger import Tagger
from tests import reference, samples

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(language):
    fenced = (found for text in PAGES.values() for found in re.findall(r"^```(\w*)\n(.*?)^```", text, re.S | re.M))
    return [body for named, body in fenced if named == language]


@pytest.mark.slow
@pytest.mark.parametrize("block", blocks("python"), ids=lambda _: "")
def test_python_examples_run(block, tabs_command, tmp_path, monkeypatch):
    """With small files and a small model in place of the named ones."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["train.txt", "dev.txt", "test.txt"]):
        samples.write_conll(tmp_path / name, samples.sentences(120, seed))
    samples.save_transformer("google-bert/bert-base-cased", labels=["a", "b"])
    encoder = samples.small_transformer().base_model
    for part in (encoder, samples.word_piece_tokenizer()):
        part.save_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    if "model.onnx" in block:
        pytest.importorskip("onnxruntime")
        Tagger.load(str(ROOT / "tests/stored/v1/bert")).save(tmp_path / "runs/ner/model")
        assert tabs_command("export", "runs/ner", "--to", "onnx").status == 0
    names = {}
    exec(block, names)
    if "run" in names:
        assert names["run"].metrics["dev"]["f1"] > 0.5
    else:
        assert re.search("^assert ", block, re.M), "an example says what it gives, so that it can fail"


@pytest.mark.slow
@pytest.mark.parametrize("name", dir(tabs))
def test_each_public_name_has_an_example_that_gives_what_it_says(name, tmp_path, monkeypatch):
    Tagger.load(str(ROOT / "tests/stored/v1/bert")).save(tmp_path / "runs/ner/model")
    monkeypatch.chdir(tmp_path)
    value = getattr(tabs, name)
    found = doctest.DocTestFinder().find(value, globs=dict(vars(inspect.getmodule(value))))
    assert any(example.want for test in found for example in test.examples)
    assert "Args:" in value.__doc__ or value is tabs.Votes
    assert "Returns:" in value.__doc__ or inspect.isclass(value)
    assert [doctest.DocTestRunner().run(test).failed for test in found] == [0] * len(found)


def test_the_reference_and_the_figures_are_up_to_date():
    assert PAGES[reference.PAGE] == reference.page(), "run python -m tests.reference"
    tables = "".join(PAGES[page] for page in figures.PAGES)
    assert tables == figures.filled(tables), "run python -m bench.figures"
    assert set(re.findall("<!--(.*?)-->", tables)) == {*figures.TABLES, "end"}


def test_every_flag_is_explained():
    assert [shown for shown, meaning in reference.flag_rows() if (meaning or "default").startswith("default")] == []
    assert PAGES[reference.FLAGS_PAGE] == reference.flags_page(), "run python -m tests.reference"


def test_the_keys_of_the_metrics_are_explained():
    metrics = tabs.train(samples.sentences(20), embedding_size=4, hidden_size=4, epochs=1).metrics
    keys = {*metrics, *metrics["dev"], *metrics["epochs"][0], *metrics["seconds"]}
    assert keys <= set(re.findall(r"`(\w+)`", PAGES[ROOT / "docs/formats.md"]))


def test_the_lines_that_a_diff_adds_are_those_of_an_example_that_is_run():
    def calls(text):
        return set(re.findall(r"tabs\.\w+\(|selector\.\w+", text))

    examples = [calls(path.read_text(encoding="utf-8")) for path in ROOT.glob("examples/*.py")]
    assert blocks("diff")
    for block in blocks("diff"):
        assert calls(block)
        assert any(calls(block) <= example for example in examples), block


@pytest.mark.slow
def test_commands_run(tabs_command, data, tmp_path, monkeypatch):
    """In the order of the manual, with small files and a small model in place of the named ones."""
    lines = [line.split("| ")[-1] for block in blocks("") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("tabs ")]
    assert len(commands) > 4
    monkeypatch.chdir(tmp_path)
    stand_ins = {"train.txt": data[3], "dev.txt": data[3], "test.txt": data[3], "more.txt": data[3], "-": data[3]}
    for command in commands:
        build_parser().parse_args(command)
        if "--train" in command:
            goes_on = command[command.index("--model") + 1].startswith("runs/")
            command += ["--epochs", 1] + ["--model", "bilstm", "--embedding-size", 8, "--hidden-size", 8] * (
                not goes_on
            )
        if command[0] == "train" and "--resume" not in command:
            command.append("--overwrite")
        done = tabs_command(*(stand_ins.get(word, word) for word in command))
        assert done.status == 0, (command, done.err)


def test_links_lead_to_files_and_headings():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
            path = (page.parent / target).resolve() if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall("^#+ (.*)", PAGES[path].lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings], (
                    page.name,
                    anchor,
                )
