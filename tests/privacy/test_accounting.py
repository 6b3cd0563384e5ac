"""The budget, the noise, the secure sum and the ledger."""

import math
import secrets

import numpy as np
import pytest
from opacus.accountants import PRVAccountant
from scipy import integrate, stats

from hpctl.config.load import load_config
from hpctl.config.privacy import DifferentialPrivacy
from hpctl.errors import UserError
from hpctl.privacy.accounting import Multipliers, delta_of, epsilon_of, mu_of
from hpctl.privacy.ledger import Ledger
from hpctl.privacy.secure_sum import MaskKey, share_of_noise
from hpctl.training.noise import GRID, noised


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("epsilon, delta, steps", [(8, 1e-5, 30), (1, 1e-6, 7)])
def test_all_releases_together_spend_the_budget_by_opacus(epsilon, delta, steps):
    noise = Multipliers.of(DifferentialPrivacy(epsilon=epsilon, delta=delta, steps=steps))
    accountant = PRVAccountant()
    accountant.history = [(noise.terms, 1, 1), (noise.labels, 1, 1), (noise.step, 1, steps)]
    assert epsilon <= accountant.get_epsilon(delta, eps_error=0.01) < epsilon + 0.025


@pytest.mark.parametrize("epsilon", [0.1, 3, 50])
def test_delta_is_the_mass_by_which_two_gaussians_differ(epsilon):
    mu = mu_of(epsilon, 1e-4)
    start = epsilon / mu + mu / 2
    excess, _ = integrate.quad(
        lambda x: stats.norm.pdf(x - mu) - math.exp(epsilon) * stats.norm.pdf(x), start, start + 40
    )
    assert delta_of(mu, epsilon) == pytest.approx(excess, rel=1e-3)
    assert excess == pytest.approx(1e-4, rel=1e-3)
    assert epsilon - 1e-5 < epsilon_of(mu, 1e-4) <= epsilon


def test_noise_is_gaussian_of_the_stated_size_and_never_repeats():
    sums = np.linspace(-5, 5, 200_000)
    first, second = (noised(sums, 0.5, 3) for _ in range(2))
    deviation = 3 * (0.5 + math.sqrt(sums.size) / GRID)
    assert stats.kstest((first / GRID - sums) / deviation, "norm").pvalue > 1e-6
    assert abs(np.corrcoef(first / GRID - sums, second / GRID - sums)[0, 1]) < 0.015


def test_masks_cancel_and_a_message_alone_is_uniform():
    members = {name: MaskKey(secrets.token_bytes(32)) for name in "abc"}
    keys = {name: key.public for name, key in members.items()}
    values = {name: np.arange(-50_000, 50_000) * number for number, name in enumerate(members)}
    messages = [key.masked(values[name], keys, "step 0") for name, key in members.items()]
    assert (sum(messages) == sum(values.values())).all()
    later = members["a"].masked(values["a"], keys, "step 1")
    for seen in (*messages, messages[0] + messages[1], messages[0] - later):
        for byte in seen.view(np.uint8).reshape(-1, 8).T:
            assert stats.chisquare(np.bincount(byte, minlength=256)).pvalue > 1e-8


def test_the_others_noise_is_enough_without_ones_own():
    assert 4 * share_of_noise(5) ** 2 == pytest.approx(1)
    with pytest.raises(UserError, match="three registries"):
        share_of_noise(2)


def test_the_ledger_adds_up_and_refuses_to_pass_its_limit(private_config, tmp_path):
    def ledger(epsilon, registry="North", **limit):
        changes = {"output": tmp_path / "run", "train.privacy.epsilon": epsilon, "ledger": limit}
        return Ledger(load_config(private_config, changes), registry)

    ledger(3, limit=3).charge("first", "private-ring", is_gaussian=True)
    ledger(3, limit=3).charge("first", "private-ring", is_gaussian=True)
    assert ledger(3).spent() == (pytest.approx(3), 1e-5, 1)
    with pytest.raises(UserError, match=r"ledger.limit is 4\."):
        ledger(3, "north", limit=4).charge("second", "private-sum", is_gaussian=True)
    ledger(3, "south", limit=4).charge("second", "private-sum", is_gaussian=True)
    ledger(3).charge("second", "private-sum", is_gaussian=True)
    ledger(1).charge("third", "cyclic-fixed", is_gaussian=False)
    twice = epsilon_of(mu_of(3, 1e-5) * 2**0.5, 1e-5)
    assert ledger(3).spent() == (pytest.approx(twice + 1), 2e-5, 3)
    (tmp_path / "ledger" / "north" / "first.json").write_text("{")
    with pytest.raises(UserError, match="what was spent is unknown"):
        ledger(3).charge("fourth", "private-sum", is_gaussian=True)
    assert len(list((tmp_path / "ledger" / "north").iterdir())) == 3
