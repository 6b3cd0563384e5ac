import numpy as np
import pytest
from scipy.stats import binomtest

from hpctl.evaluation.thresholds import choose_threshold, count_outcomes


def choose(confidences, right, target=0.97, assurance=0.9):
    return choose_threshold(
        count_outcomes(np.array(confidences), np.array(right)), target, assurance
    )


# With confidence uniform, the true accuracy above a threshold t is known in closed form.
@pytest.mark.parametrize(
    "chance_right, accuracy_above",
    [
        (lambda c: 0.8 + 0.2 * c, lambda t: 0.9 + 0.1 * t),
        (lambda c: 0.9699 + 0 * c, lambda t: 0.9699),  # only just too weak, everywhere
        (lambda c: 1 - 0.08 * c, lambda t: 0.96 - 0.04 * t),  # most wrong where most sure
    ],
)
def test_the_guarantee_holds_over_many_validation_sets(chance_right, accuracy_above):
    random, broken = np.random.default_rng(0), 0
    for _ in range(500):
        confidences = random.random(3000)
        threshold = choose(confidences, random.random(3000) < chance_right(confidences)).threshold
        broken += threshold is not None and accuracy_above(threshold) < 0.97
    assert binomtest(broken, 500, 0.1, alternative="greater").pvalue > 0.05


def test_a_good_model_keeps_most_of_what_it_could():
    random = np.random.default_rng(0)
    confidences = random.random(50_000)
    right = random.random(50_000) < 0.8 + 0.2 * confidences
    choice = choose(confidences, right)
    assert 0.69 < choice.threshold < 0.75
    assert (choice.cases, choice.right) == (
        (confidences >= choice.threshold).sum(),
        right[confidences >= choice.threshold].sum(),
    )
    assert binomtest(choice.right, choice.cases, 0.97, alternative="greater").pvalue <= 0.1


def test_an_early_error_does_not_end_the_search():
    confidences = 1 - np.logspace(-5, -1, 1000)
    assert choose(confidences, np.arange(1000) > 1).cases == 1000


def test_too_little_data_or_too_many_errors_autocode_nothing_and_say_why():
    few, weak = (
        choose([0.999] * 50, [True] * 50),
        choose([0.999] * 900, [True] * 850 + [False] * 50),
    )
    assert few.threshold is None and "at least 76" in few.why_not
    assert weak.threshold is None and "too many errors" in weak.why_not
