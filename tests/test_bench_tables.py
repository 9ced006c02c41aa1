import json
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from bench import corpora, figures, made_up, paper_table, race, selection
from tabs.benchmarks import trainer_script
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
def test_a_row_of_the_selection_table_gives_its_rivals_the_same_steps_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(corpora, "splits", lambda *_: [samples.sentences(size, size) for size in (600, 9, 8)])
    row, path = selection.Row("toy", "bilstm", "conll", (6,), rivals=("random",)), tmp_path / "toy.jsonl"
    selection.measure(row, path, tmp_path, 0)
    whole = path.read_text().splitlines(keepends=True)
    ours, *rivals = (json.loads(line)["steps"] for line in whole)
    assert ours < 6 * 19 * 0.8 and rivals == [pytest.approx(ours, abs=6)] * 2
    path.write_text("".join(whole[:-1]))
    selection.measure(row, path, tmp_path, 0)
    assert path.read_text() == "".join(whole)


def test_the_selection_tables_pair_the_seeds_and_read_the_steps_off_the_curves(tmp_path, monkeypatch):
    points = {("auto", 1, False): (100, 80), ("auto", 4, False): (400, 92), ("none", 1, True): (100, 79)}
    points |= {("none", 4, True): (400, 83), ("none", 4, False): (1600, 89)}
    runs = [
        selection.Run(*run)._asdict() | {"seed": seed, "steps": steps, "dev_f1": f1 + 2 * seed - 1}
        for seed in (0, 1, 2)
        for run, (steps, f1) in points.items()
        if seed < 2 or run[0] == "auto"
    ]
    (tmp_path / "toy.jsonl").write_text("\n".join(map(json.dumps, runs)))
    monkeypatch.setattr(selection, "RESULTS", tmp_path)
    monkeypatch.setattr(selection, "ROWS", {"toy": selection.Row("toy", "bilstm", "conll", (1, 4), whole=(4,), near=3)})
    assert "| toy | 4 | 2 | 75% | 400 / 1,600 | 92.00 / 89.00 | +3.00 ± 1.41 |" in selection.TABLES["same-epochs"]()
    assert "| toy | 1 | 2 | all data | 100 / 100 | 80.00 / 79.00 | +1.00 ± 1.41 |" in selection.TABLES["same-steps"]()
    assert "| toy | 2 | 86.00 | 800 | 200 | 4.00 |" in selection.steps_to_the_score()


@pytest.mark.slow
def test_a_race_is_saved_with_its_command_and_not_run_again(tmp_path, monkeypatch):
    (tmp_path / "conll2003").mkdir()
    for name, count in (("train", 40), ("dev", 8)):
        samples.write_conll(tmp_path / f"conll2003/{name}.txt", samples.sentences(count))
    toy = race.Race("toy", str(samples.save_transformer(tmp_path / "bert")), {"strongest": 2, "selective": None})
    monkeypatch.setattr(race, "RACES", {"whole-toy": toy, "other": None})
    monkeypatch.setattr(race, "RESULTS", tmp_path)
    monkeypatch.setattr(sys, "argv", ["race", "whole", "--corpora", str(tmp_path)])
    race.main()
    (path,) = tmp_path.glob("*/whole-toy.json")
    saved = path.read_text()
    race.main()
    assert path.read_text() == saved
    assert json.loads(saved)["command"] == "python -m bench.race whole-toy --corpora FOLDER"
    rival, ours = (line.split(" | ") for line in figures.whole_runs().splitlines()[2:])
    assert (rival[1], rival[3:5], rival[6]) == ("6", ["2 steps, scaled up", "1.00"], "not scored")
    assert ours[5] == "1.00"
    assert (ours[0], ours[3]) == ("| `SelectiveTrainer`", "the whole run")


@pytest.mark.slow
def test_the_strongest_script_is_timed_on_batches_as_long_as_those_of_a_whole_run():
    model, widths = made_up.random_model("BERT-base", 9, vocab_size=1000, **made_up.TOY), []
    rows = made_up.random_rows(4 * 8 * race.GROUP, range(1, 20))
    model.bert.embeddings.register_forward_hook(lambda module, given, output: widths.append(output.shape[1]))
    options = {"per_device_train_batch_size": 8, "num_train_epochs": 1}
    trainer_script.run("strongest", model, made_up.word_tokenizer(), rows, **options)
    widths = np.array(widths)
    assert widths[1:30].mean() > 1.2 * widths.mean()  # the first batches are the longest
    timed = {row.ways["strongest"] for row in race.RACES.values() if row.ways.get("strongest")}
    assert [widths[1 : 1 + steps].mean() for steps in timed] == [pytest.approx(widths.mean(), rel=0.06)] * len(timed)


@pytest.mark.slow
def test_the_clock_stands_still_between_the_steps(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(trainer_script, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    model = made_up.random_model("Llama", 9, vocab_size=1000, **made_up.TOY)
    model.register_forward_hook(lambda *_: now.append(now.pop() + 1))
    script = partial(trainer_script.run, "stock", model, made_up.word_tokenizer(), made_up.random_rows(64, range(3, 4)))
    for timed_steps in (None, 2):
        found = script(timed_steps=timed_steps, between_steps=lambda: now.append(now.pop() + 100))
        assert (found["steps"], found["seconds"], found.get("timed_steps")) == (6, 6, timed_steps)


@pytest.mark.slow
def test_the_papers_table_matches_top_k_to_the_teacher_aware_run(table, data, tmp_path, monkeypatch):
    model = samples.save_transformer(tmp_path / "bert")
    monkeypatch.setitem(paper_table.PRESETS, "tiny", (model, 3, TrainingSettings(16, 1e-2, "linear")))
    aware, standard, top_k = table(paper_table, "--preset", "tiny", "--test", data[data.index("--dev") + 1])
    share = int(aware["Iterations"]) / int(standard["Iterations"])
    names = ["teacher-aware", "standard", f"Top-k, k* = {share:.2f}"]
    assert [row["Method"] for row in (aware, standard, top_k)] == names

    runs = paper_table.saved_runs(tmp_path / "study")
    scanned = f"{2 * runs['paper'][0]['training_sentences']:,}"
    assert [row["Sentences scanned"] for row in (aware, standard)] == [scanned, "0"]
    sentences = [sum(epoch["sentences"] for epoch in runs[select][0]["epochs"]) for select in ("paper", "none")]
    assert [row["Work"] for row in (aware, standard)] == [f"{sentences[0] / sentences[1] + 2 / 9:.0%}", "100%"]
    _, test_losses, _ = paper_table.curves(tmp_path / "study").axes
    ends = [(run["steps"], pytest.approx(run["test"]["loss"])) for (run,) in runs.values()]
    assert [tuple(line.get_xydata()[-1]) for line in test_losses.lines] == ends
