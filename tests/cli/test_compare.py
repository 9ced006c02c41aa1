import csv

from tabs.reports import comparison
from tabs.training import loop


def test_compare_includes_the_shorter_run_resumes_and_keeps_text_as_text(
    tabs_command, data, bilstm, tmp_path, monkeypatch
):
    train = (tmp_path / "train").rename(tmp_path / "<script>")
    out = tmp_path / "study"
    command = [
        "compare",
        *data,
        "--train",
        train,
        *bilstm,
        "--out",
        out,
        "--epochs",
        2,
        "--seeds",
        2,
        "--select",
        "auto",
        "random",
    ]
    first = tabs_command(*command)
    assert first.status == 0, first.err
    rows = list(csv.DictReader((out / "results.csv").read_text().splitlines()))
    wanted = [("none", "all epochs"), *((policy, "time of auto") for policy in ("auto", "none", "random"))]
    assert [(row["policy"], row["budget"]) for row in rows] == wanted * 2
    assert all(float(row["seconds"]) >= float(rows[1]["seconds"]) for row in rows[2:4])
    page = (out / "report.html").read_text()
    assert page.count("<svg") == 2
    assert "<script>" not in page
    assert "&lt;script&gt;" in page

    started, run = [], loop.run
    monkeypatch.setattr(loop, "run", lambda training: started.append(1) or run(training))
    (out / "runs" / "random-time-of-auto-seed1.json").unlink()
    assert (tabs_command(*command).status, started) == (0, [1])
    assert "lr was 0.03 and is 0.5" in tabs_command(*command, "--lr", 0.5).err


def test_the_verdict_says_when_the_shorter_run_wins():
    def runs(policy, *scores):
        metrics = [{"dev": {"f1": f1}, "seconds": {"total": 1}, "steps": 1} for f1 in scores]
        return [comparison.Run(policy, "9 s", seed, found) for seed, found in enumerate(metrics)]

    found = comparison.groups(runs("none", 0.80, 0.81) + runs("auto", 0.70, 0.71) + runs("random", 0.80, 0.82))
    assert comparison.verdicts(found) == [
        "All data in the same time wins: it beats auto (9 s) by 10.00, beyond the seeds' spread of 0.71.",
        "random (9 s) beats all data in the same time by 0.50, within the seeds' spread of 1.41.",
    ]
