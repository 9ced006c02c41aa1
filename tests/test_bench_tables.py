import sys

import pytest

from bench import paper_table, publish, speedrun, stock
from tabs.data.corpus import Corpus, Sentence
from tabs.reports.comparison import Run
from tabs.training import loop
from tabs.training.settings import TrainingSettings
from tests import samples


@pytest.fixture
def table(data, tmp_path, monkeypatch, capsys):
    def printed_by(script, *arguments):
        given = ["script", *data, "--out", tmp_path / "study", "--seeds", 1, *arguments]
        monkeypatch.setattr(sys, "argv", [str(argument) for argument in given])
        script.main()
        lines = (line for line in capsys.readouterr().out.splitlines() if line.startswith("|"))
        header, _, *rows = (line.strip("| ").split(" | ") for line in lines)
        return [dict(zip(header, row, strict=True)) for row in rows]

    return printed_by


@pytest.mark.slow
def test_the_speedrun_has_every_rival_and_resumes(table, tmp_path, monkeypatch):
    flags = ["--model", samples.save_transformer(tmp_path / "bert"), "--epochs", 1, "--only", "PER", "--stock"]
    flags += ["--auto", 0.1, "--all-data", 0.1, "--all-data-batches", 8, 16, "--unlimited", "--all-epochs"]
    rows = table(speedrun, *flags)
    assert {(row["policy"], row["budget"]) for row in rows} == {
        ("auto", "0.1 s"),
        ("auto", "to its end"),
        *(("none", budget) for budget in ("0.1 s batch 8", "0.1 s batch 16", "time of auto", "all epochs")),
        ("stock", "3 epochs"),
    }
    assert [row["spent in scans"] != "-" for row in rows] == [row["policy"] == "auto" for row in rows]
    monkeypatch.delattr(loop, "run")
    monkeypatch.delattr(stock, "train")
    assert table(speedrun, *flags) == rows


def test_all_data_counts_with_its_best_batch_at_each_budget():
    scores = {"1 s batch 8": 0.7, "1 s batch 16": 0.6, "2 s batch 8": 0.8, "2 s batch 16": 0.9}
    runs = [
        Run("none", name, 0, {"dev": {"f1": f1}, "seconds": {"total": 1}, "steps": 1}) for name, f1 in scores.items()
    ]
    assert [run.budget for run in speedrun.with_best_batches(runs)] == ["1 s batch 8", "2 s batch 16"]


@pytest.mark.slow
def test_the_papers_table_matches_top_k_to_the_teacher_aware_run(table, data, tmp_path, monkeypatch):
    model = samples.save_transformer(tmp_path / "bert")
    monkeypatch.setitem(paper_table.PRESETS, "tiny", (model, 3, TrainingSettings(16, 1e-2, "linear")))
    aware, standard, top_k = table(paper_table, "--preset", "tiny", "--test", data[data.index("--dev") + 1])
    assert [row["Method"] for row in (aware, standard, top_k)] == ["paper", "none", "topk"]
    assert top_k["k*"] == f"{int(aware['Iterations']) / int(standard['Iterations']):.2f}"


def test_one_entity_type_is_kept():
    corpus = Corpus("made", [Sentence(list("abcd"), ["B-PER", "I-PER", "B-LOC", "O"])], "conll", "utf-8", "iob2")
    assert speedrun.with_one_type(corpus, "PER").sentences[0].tags == ["B-PER", "I-PER", "O", "O"]


def test_the_speedrun_names_a_missing_type(table, bilstm, capsys):
    with pytest.raises(SystemExit):
        table(speedrun, *bilstm, "--unlimited", "--only", "MISC")
    assert "no entity of the type 'MISC'" in capsys.readouterr().err


@pytest.mark.parametrize("path", publish.PAGES, ids=lambda path: path.name)
def test_the_published_tables_are_those_of_the_saved_results(path):
    page = path.read_text(encoding="utf-8")
    assert "<!--end-->" in page
    assert page == publish.filled(page), "run python -m bench.publish"
