"""The interval of a macro F1."""

import json
import shutil

import numpy as np
import pytest
from scipy.stats import t
from sklearn.metrics import f1_score

import hpctl
from benchmarks.coverage import MODELS, simulate
from hpctl.config.schema import Evaluate
from tests.ranks import read_csv, write_csv


def ends(row):
    return [float(row[name]) for name in ("low", "high")]


def macro_row(path):
    return next(row for row in read_csv(path) if row["metric"] == "macro_f1")


def test_scores_and_differences_match_a_scikit_learn_loop(cli):
    random = np.random.default_rng(0)
    cases, true = np.arange(60) // 2, np.repeat(random.geometric(0.3, 30), 2)
    scores = {}
    for arm, accuracy in (("worse", 0.6), ("better", 0.8)):
        found = np.where(random.random(60) < accuracy, true, 1)
        rows = enumerate(zip(cases, true, found, strict=True))
        write_csv(
            f"{arm}.csv", [{"id": k, "case": c, "t_true": a, "t_pred": b} for k, (c, a, b) in rows]
        )
        kept = (cases != case for case in range(-1, 30))
        scores[arm] = np.array([f1_score(true[at], found[at], average="macro") for at in kept])
    assert cli("score", "worse.csv", "better.csv", "--out", "out.csv").status == 0
    for path, (value, *without) in (
        ("out.csv", scores["worse"]),
        ("out-differences.csv", scores["better"] - scores["worse"]),
    ):
        pseudovalues = 30 * value - 29 * np.array(without)
        margin = t.ppf(0.975, 29) * pseudovalues.std(ddof=1) / 30**0.5
        low, high = sorted([value, pseudovalues.mean()])
        assert ends(macro_row(path)) == pytest.approx([low - margin, high + margin])


def test_it_covers_where_rare_classes_are_many():
    held = simulate(MODELS["60 classes, a weak model"], Evaluate(resamples=1), cases=300, sets=150)
    assert held["own"] == 1 and held["expected"] > 0.92 and held["population"] > 0.9
    assert held["width"] < 0.35


def test_one_case_says_nothing_of_the_range(cli):
    write_csv("one.csv", [{"t_true": "a", "t_pred": "a"}])
    cli("score", "one.csv", "--out", "out.csv")
    assert ends(macro_row("out.csv")) == [0, 1]


def test_a_study_gives_percentiles_on_request_and_older_results_keep_theirs(
    cli, config, finished, tmp_path
):
    run = shutil.copytree(finished, tmp_path / "run")

    def rerun(**evaluate):
        settings = {f"evaluate.{key}": value for key, value in evaluate.items()}
        hpctl.run(config, overrides={"output": run, "study.arms": ["single"], **settings})
        rows = [row for row in read_csv(run / "results.csv") if "f1" in row["metric"]]
        return rows, "the jackknife" in (run / "report.html").read_text()

    ours, said = rerun()
    assert said and all(ends(row)[0] <= float(row["value"]) <= ends(row)[1] for row in ours)
    papers, said = rerun(macro_interval="percentile")
    options = ["--resamples", 50, "--macro-interval", "percentile", "--out", "out.csv"]
    cli("score", run / "predictions" / "single.csv", *options)
    assert papers == read_csv("out.csv") != ours and not said

    # As the first release left it: percentiles, under the default config, and no word of them.
    older = (run / "results.csv").read_bytes()
    assert rerun()[0] == ours
    (run / "results.csv").write_bytes(older)
    (run / "report.html").unlink()
    stamp = run / "stamps" / "results.csv.json"
    stamp.write_text(json.dumps({**json.loads(stamp.read_text()), "details": {}}))
    assert rerun() == (papers, False)
    assert rerun(macro_interval="jackknife") == (ours, True)
