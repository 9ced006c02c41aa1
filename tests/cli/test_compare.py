import csv

import pytest

from tabs.reports import comparison


@pytest.mark.slow
def test_compare_includes_the_shorter_run_resumes_and_keeps_text_as_text(tabs_command, data, bilstm, tmp_path):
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
    wanted += [(policy, f"{share} x time of auto") for share in (0.5, 0.25) for policy in ("auto", "none")]
    wanted += [("none", "2 x time of auto")]
    assert first.out.count("below all data's best: ") == 4
    assert [(row["policy"], row["budget"]) for row in rows] == wanted * 2
    assert all(float(row["seconds"]) >= float(rows[1]["seconds"]) for row in rows[2:4])
    page = (out / "report.html").read_text()
    assert page.count("<svg") == 2
    assert "<script>" not in page
    assert "&lt;script&gt;" in page

    lost = out / "runs" / "random-time-of-auto-seed1.json"
    lost.unlink()
    kept = {path: path.read_bytes() for path in (out / "runs").iterdir()}  # a run made again would have other seconds
    assert tabs_command(*command).status == 0
    assert lost.exists() and {path: path.read_bytes() for path in kept} == kept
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


def curve(policy, points, seed=0, entities=True):
    return [
        comparison.Run(
            policy,
            f"{time} s",
            seed,
            {"dev": {"f1": f1 / 100}, "seconds": {"total": time}, "steps": 1, "entities": entities},
        )
        for time, f1 in points.items()
    ]


def test_times_sooner_is_read_off_the_curves_of_the_means():
    runs = [
        *curve("none", {10: 80, 40: 89, 160: 90}),
        *curve("none", {10: 80, 40: 89, 160: 90}, seed=1),
        *curve("auto", {10: 87, 40: 91, 160: 92}),
        *curve("auto", {10: 87, 40: 93, 160: 92}, seed=1),
    ]
    # 89.5 lies halfway between two budgets for both: at 80 s and at 20 s.
    near, far = comparison.times_to_score(runs)
    assert near == (
        "To dev F1 89.50, 0.5 below all data's best: auto is 4.00 times sooner "
        "(20.0 s against 80.0 s; 3.36 to 4.49 seed by seed)."
    )
    assert far.startswith("To dev F1 88.00, 2 below all data's best: auto is 2.60 times sooner")


@pytest.mark.parametrize(
    ("theirs", "ours", "wanted"),
    [
        ({10: 80, 20: 90}, {10: 80, 20: 89.7}, "auto does not get there"),
        ({10: 80, 20: 90}, {10: 90}, "auto is at least 1.97 times sooner"),
        ({10: 90}, {10: 80, 20: 90}, "auto is at most 0.51 times sooner"),
        ({10: 90}, {10: 90}, "both there already; add a shorter budget"),
    ],
)
def test_times_sooner_is_never_extrapolated(theirs, ours, wanted):
    near, _ = comparison.times_to_score(curve("none", theirs, entities=False) + curve("auto", ours, entities=False))
    assert near.startswith("To dev accuracy 89.80, 0.2 below")
    assert wanted in near
