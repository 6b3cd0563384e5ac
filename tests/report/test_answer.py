from dataclasses import replace
from itertools import combinations

import pytest

from hpctl.report.answer import answer
from hpctl.report.sections import study_page
from tests.report.invented import invent

RING = "cyclic-public"
THREE = ["single", RING, "centralized"]
REGISTRIES = ("east", "north", "west")


@pytest.mark.parametrize(
    "alone, said",
    [
        ((0.7, 0.7, 0.7), "helped all 3 registries"),
        ((0.7, 0.7, 0.795), "helped 2 of 3 registries, with no clear change at the other"),
        ((0.7, 0.9, 0.8), "helped 1 of 3 registries and harmed 1"),
        ((0.9, 0.8, 0.8), "harmed 1 of 3 registries, with no clear change at the other 2"),
        ((0.795, 0.795, 0.805), "made no clear difference at any of 3 registries"),
    ],
)
def test_a_gain_counts_only_if_its_interval_leaves_out_zero(alone, said):
    scores = {("single", name): score for name, score in zip(REGISTRIES, alone, strict=True)}
    assert answer(invent(THREE[:2], REGISTRIES, scores=scores)) == f"Collaborating {said}."


@pytest.mark.parametrize(
    "pooled, said",
    [
        (0.83, "cost 0.030 micro F1 against pooling them (95% interval 0.020 to 0.040)"),
        (0.805, "had no clear cost (-0.005 micro F1 against pooling them; 95% interval -0.015 to"),
        (0.78, "cost nothing (+0.020 micro F1"),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_the_cost_of_privacy_in_either_order_of_arms(pooled, said, order):
    sentence = answer(invent(THREE[::order], scores={"single": 0.7, "centralized": pooled}))
    assert sentence.replace("\N{MINUS SIGN}", "-").startswith(
        f"Collaborating helped both registries, and keeping the reports at home {said}"
    )


def test_the_headline_is_not_chosen_by_its_score():
    evidence = invent(["single", "cyclic-corpus", RING], scores={"cyclic-corpus": 0.99})
    assert answer(evidence) == "Collaborating made no clear difference at either registry."


def test_one_registry_says_nothing_of_collaborating():
    assert answer(invent(THREE, ["east"], scores={"single": 0.9})).startswith(
        f"The arm {RING} scored 0.800 micro F1"
    )


def test_an_experiment_alone_has_an_answer():
    transfer = {"source": "east", "target": "west", "percents": [100, 20]}
    study = {"arms": None, "transfer": transfer}
    assert answer(invent([], scores={"transfer-heads-20": 0.9}, study=study)).startswith(
        "With 20% of its training cases, west gained by starting from the model of east (+0.100"
    )
    scores = {("from-east", "west"): 0.5, ("from-west", "east"): 0.6}
    assert answer(invent([], scores=scores, study={"arms": None, "matrix": True})) == (
        "A registry's own model scored 0.800 micro F1 at home, and 0.500 to 0.600 elsewhere."
    )


def test_any_few_arms_give_a_page_that_says_what_is_missing():
    arms = [*THREE, "drop-embeddings", "acyclic-corpus", "fedavg", "tfidf-svm"]
    for chosen in [each for size in (1, 2, 3) for each in combinations(arms, size)]:
        evidence = invent(chosen)
        page = study_page(evidence)
        opening = " ".join(block for block in page.sections[0].blocks if isinstance(block, str))
        assert "None" not in page.headline + opening
        for needed in ("single", "centralized"):
            missing = bool(evidence.headline) and needed not in chosen
            assert (f"add the arm `{needed}`" in opening) == missing


def test_with_every_score_hidden_there_is_still_a_page():
    page = study_page(replace(invent(THREE), results=[], differences=[], mistakes={}))
    assert page.headline == "There are too few labelled test cases to show a score."


def test_a_hand_off_s_page_claims_nothing_of_the_other_registries():
    local = invent([RING], ["east"])
    ring = replace(
        local,
        routes={f"ring-{RING}": replace(local.routes[RING], by_file=True)},
        results=[each._replace(arm=f"ring-{RING}") for each in local.results],
        mistakes={(f"ring-{arm}", task): found for (arm, task), found in local.mistakes.items()},
    )
    page = study_page(ring)
    text = " ".join(b for section in page.sections for b in section.blocks if isinstance(b, str))
    assert page.headline.startswith(f"The arm ring-{RING} scored 0.800")
    assert "hpctl ring offer" in text and "all registries" not in text


@pytest.mark.parametrize("others, warned", [(3, True), (10, False)])
def test_a_task_of_nearly_one_class_comes_with_a_warning(others, warned):
    evidence = invent(THREE)
    held = {**evidence.holdings["east"], "labels": {"site": {"a": 400 - others, "b": others}}}
    opening = study_page(replace(evidence, holdings={"east": held, "west": held})).sections[0]
    assert ("In site, one class has over 99%" in opening.blocks[-1]) == warned
