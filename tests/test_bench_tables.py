import json
import sys

import pytest

from bench import corpora, paper_table, selection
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
def test_a_row_of_the_selection_table_resumes_and_keeps_a_seed_on_one_processor(tmp_path, monkeypatch):
    monkeypatch.setattr(corpora, "splits", lambda *_: [samples.sentences(40, seed) for seed in range(3)])
    row, path = selection.Row("toy", "bilstm", "conll", (1, 2), seeds=2), tmp_path / "toy.json"
    selection.measure(row, path, tmp_path, 2, "first")
    path.write_text(json.dumps(selection.saved(path)[:-1]))
    selection.measure(row, path, tmp_path, 2, "second")
    assert [run["processor"] for run in selection.saved(path)] == ["first"] * 4 + ["second"] * 4


def test_the_selection_table_reads_times_sooner_and_the_lead_off_the_curves(tmp_path, monkeypatch):
    points = {"none": [(10, 0.8), (40, 0.905)], "auto": [(5, 0.8), (20, 0.905)]}
    counts = {"seed": 0, "steps": 1, "selecting_steps": 1, "entities": True, "test": {"f1": 0.5}}
    runs = [
        {"select": select, "epochs": epochs, "seconds": {"total": seconds}, "dev": {"f1": f1}, **counts}
        for select, curve in points.items()
        for epochs, (seconds, f1) in enumerate(curve, 1)
    ]
    (tmp_path / "toy.json").write_text(json.dumps(runs))
    monkeypatch.setattr(selection, "RESULTS", tmp_path)
    monkeypatch.setattr(selection, "ROWS", {"toy": selection.Row("toy", "bilstm", "conll", (1, 2))})
    assert "| toy | 1 | 2.00 | +5.25 | 2 | 40 / 20 | 90.50 / 90.50 | 50.00 / 50.00 |" in selection.table()

    unselected = [run | {"selecting_steps": 0} for run in runs]
    (tmp_path / "toy.json").write_text(json.dumps(unselected))
    assert "| never selects | the same runs |" in selection.table()
    (tmp_path / "toy.json").write_text(json.dumps([*unselected[:-1], unselected[-1] | {"dev": {"f1": 0.895}}]))
    assert "| never selects | -0.50 |" in selection.table()


@pytest.mark.slow
def test_the_papers_table_matches_top_k_to_the_teacher_aware_run(table, data, tmp_path, monkeypatch):
    model = samples.save_transformer(tmp_path / "bert")
    monkeypatch.setitem(paper_table.PRESETS, "tiny", (model, 3, TrainingSettings(16, 1e-2, "linear")))
    aware, standard, top_k = table(paper_table, "--preset", "tiny", "--test", data[data.index("--dev") + 1])
    assert [row["Method"] for row in (aware, standard, top_k)] == ["paper", "none", "topk"]
    assert top_k["k*"] == f"{int(aware['Iterations']) / int(standard['Iterations']):.2f}"
