from collections import Counter

import pytest

from hpctl.evaluation.predictions import Predictions
from hpctl.evaluation.support import supporting_cases
from hpctl.evaluation.tally import AUTOCODING, tally_answers
from tests.ranks import read_csv
from tests.report.conftest import report_on_a_copy


@pytest.fixture(scope="module")
def smallest(reported):
    """The registry with the fewest test cases, and a limit that just hides it."""
    cases = {
        (row["registry"], row["case"]) for row in read_csv(reported / "predictions/single.csv")
    }
    name, count = Counter(registry for registry, _ in cases).most_common()[-1]
    return name, count + 1


@pytest.fixture(scope="module")
def hidden(once, config, reported, smallest):
    return report_on_a_copy(once, "hidden", config, reported, **{"report.min_count": smallest[1]})


def test_a_small_count_is_hidden_with_its_total(reported, hidden, smallest):
    name, least = smallest
    before, after = (
        {row["registry"]: row for row in read_csv(run / "tables/data.csv")}
        for run in (reported, hidden)
    )
    assert before[name]["test cases"] == str(least - 1)
    assert [after[name]["test cases"], after[name]["test reports"]] == [f"<{least}", "hidden"]
    assert after["all registries"]["test cases"] == "hidden"
    assert after["all registries"]["training cases"] == before["all registries"]["training cases"]
    assert {row["smallest"] for row in read_csv(hidden / "tables/classes.csv")} >= {f"<{least}"}
    assert f"&lt;{least}" in (hidden / "report.html").read_text()


def test_a_small_registry_has_no_score_in_any_table_or_figure(reported, hidden, smallest):
    name, _ = smallest
    for figure in ("gain-by-registry", "scores-by-registry"):
        assert f">{name}<" in (reported / f"figures/{figure}.svg").read_text()
        assert f">{name}<" not in (hidden / f"figures/{figure}.svg").read_text()
    for table in ("differences-by-registry", "scores-by-task-and-registry"):
        shown = {row["registry"] for row in read_csv(hidden / f"tables/{table}.csv")}
        assert shown and name not in shown
    assert {row[name] for row in read_csv(hidden / "tables/micro-f1-by-registry.csv")} == {""}
    assert "scored registries" in (hidden / "report.html").read_text()


def test_curves_are_drawn_only_for_registries_with_enough_validation_cases(hidden):
    drawn = (hidden / "figures/registries-by-hop.svg").read_text()
    enough = {
        row["registry"]: row["validation cases"].isdecimal()
        for row in read_csv(hidden / "tables/data.csv")[:-1]
    }
    assert set(enough.values()) == {True, False}
    assert {name: f">{name}<" in drawn for name in enough} == enough


def test_small_confusions_and_classes_are_left_out(reported, hidden, smallest):
    before, path = read_csv(reported / "tables/confusions.csv"), hidden / "tables/confusions.csv"
    kept = [row for row in before if int(row["test cases"]) >= smallest[1]]
    assert kept != before and (read_csv(path) if path.exists() else []) == kept
    bars = [
        (run / "figures/class-imbalance.svg").read_text().count("fill: #8496ad")
        for run in (reported, hidden)
    ]
    assert 0 < bars[1] < bars[0]


def test_a_score_rests_on_cases_and_on_the_answered_ones_if_they_are_fewer():
    reports = [("east", "1", "a"), ("east", "1", "b"), ("east", "2", "c"), ("west", "1", "d")]
    values = {"site": (["x", "x", "y", "x"], ["x", "y", "", ""]), "grade": (["", "", "", "1"],) * 2}
    support = supporting_cases(Predictions(reports, tally_answers(values, AUTOCODING)))
    assert {key[:2]: cases for key, cases in support.items()} == {
        **{("east", "site"): 1, ("west", "site"): 1, ("all", "site"): 1},
        **{("east", "grade"): 0, ("west", "grade"): 1, ("all", "grade"): 1},
    }
    values["site"] = values["site"][:1] * 2
    support = supporting_cases(Predictions(reports, tally_answers(values, AUTOCODING)))
    assert [support[name, "site", AUTOCODING[0]] for name in ("east", "all")] == [2, 3]
