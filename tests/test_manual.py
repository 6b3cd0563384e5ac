"""The manual's pages that are worked examples, as they are written there."""

import re
import shlex
from pathlib import Path

from tests.ranks import ROOT, as_typed, read_csv, write_csv


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


def test_an_own_model_from_nothing_to_a_prediction(cli):
    Path("nets.py").write_text(block("own-model.md", "python"))
    Path("own.yaml").write_text(block("own-model.md", "yaml") + "report: {brief: true}\n")
    for line in block("own-model.md", "sh").splitlines():
        as_typed(cli, shlex.split(line)[1:])
    trials = read_csv("runs/own/search/leaderboard.csv")
    assert [trial["state"] for trial in trials] == ["complete"] * 3
    pairs = zip(read_csv("codes.csv"), read_csv("synthetic/reports.csv"), strict=True)
    right = [ours["site"] == true["site"] for ours, true in pairs if true["site"]]
    assert sum(right) > 0.6 * len(right)


def test_a_study_from_python(cli, reports):
    write_csv("reports.csv", reports)
    exec(block("library.md", "python"), names := {})
    assert len(names["codes"]) == len(reports)
    assert set(names["results"]["arm"]) == {"cyclic-corpus"}
