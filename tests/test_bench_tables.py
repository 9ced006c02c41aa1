import sys

import pytest

from bench import paper_table, selection_table, sparse_labels
from tabs.data.corpus import Corpus, Sentence
from tabs.training import loop
from tabs.training.settings import TrainingSettings
from tests import samples


@pytest.fixture
def table(data, tmp_path, monkeypatch, capsys):
    def printed_by(script, *arguments):
        given = ["script", *data, "--out", tmp_path / "study", "--seeds", 1, *arguments]
        monkeypatch.setattr(sys, "argv", [str(argument) for argument in given])
        script.main()
        header, _, *rows = (line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines())
        return [dict(zip(header, row, strict=True)) for row in rows]

    return printed_by


def test_the_selection_table_has_every_rival_and_resumes(table, bilstm, monkeypatch):
    rows = table(selection_table, *bilstm, "--epochs", 2)
    assert [(row["policy"], row["budget"]) for row in rows] == [
        ("none", "all epochs"),
        *((policy, "time of auto") for policy in ("auto", "none", "random", "infobatch")),
        ("auto", "1.5 times sooner"),
    ]
    monkeypatch.delattr(loop, "run")
    assert table(selection_table, *bilstm, "--epochs", 2) == rows


def test_the_papers_table_matches_top_k_to_the_teacher_aware_run(table, data, tmp_path, monkeypatch):
    model = samples.save_transformer(tmp_path / "bert")
    monkeypatch.setitem(paper_table.PRESETS, "tiny", (model, 3, TrainingSettings(16, 1e-2, "linear")))
    aware, standard, top_k = table(paper_table, "--preset", "tiny", "--test", data[data.index("--dev") + 1])
    assert [row["Method"] for row in (aware, standard, top_k)] == ["paper", "none", "topk"]
    assert top_k["k*"] == f"{int(aware['Iterations']) / int(standard['Iterations']):.2f}"


def test_one_entity_type_is_kept():
    corpus = Corpus("made", [Sentence(list("abcd"), ["B-PER", "I-PER", "B-LOC", "O"])], "conll", "utf-8", "iob2")
    assert sparse_labels.with_one_type(corpus, "PER").sentences[0].tags == ["B-PER", "I-PER", "O", "O"]


def test_sparse_labels_runs_every_rule_and_names_a_missing_type(table, bilstm, capsys):
    rows = table(sparse_labels, *bilstm, "--budget", "0.1", "--only", "PER")
    assert [row["policy"] for row in rows] == ["none", "auto", "auto", "auto"]
    with pytest.raises(SystemExit):
        table(sparse_labels, *bilstm, "--budget", "0.1", "--only", "MISC")
    assert "no entity of the type 'MISC'" in capsys.readouterr().err
