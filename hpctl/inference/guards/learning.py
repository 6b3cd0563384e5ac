"""Fitting the guards to labelled reports. No count of a word leaves a registry, or is stored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpctl.config.autocode import Autocode, Guard
from hpctl.evaluation.thresholds import DOUBTS, choose_gate, count_misses
from hpctl.inference.answers import probabilities
from hpctl.inference.guards.screen import RULES, Screen, negative_labels
from hpctl.inference.guards.stored import Gate, Guarding
from hpctl.inference.sample import Pool, Sample
from hpctl.parallel.group import Group

_FAMILIAR_CASES = 5  # of one registry
_STEPS = 100  # of familiarity
# A report is unfamiliar if it is well below all but this share of the labelled ones.
_UNFAMILIAR, _MARGIN = 0.005, 0.9
# The least familiar of fewer reports says little, and a bar under it would flag many like them.
_FEWEST_REPORTS = 75
# A rule that flags more of a registry's known cancers than this was not written for its reports.
_MOST_FLAGGED = 1 / 3


def _cancers(sample: Sample, settings: Autocode) -> NDArray[np.bool_]:
    labelled: NDArray[np.bool_] = (sample.codes != "").any(axis=1)
    return labelled & ~sample.not_reportable(settings.reportability)


def _common_words(sample: Sample, settings: Autocode, group: Group) -> NDArray[np.int64]:
    """[vocabulary]: at how many of the sample's registries each word is common."""
    vocabulary = sample.coder.terms.vocabulary
    cancers = np.flatnonzero(_cancers(sample, settings))
    firsts = set(cancers[np.unique(sample.case_numbers()[cancers], return_index=True)[1]].tolist())
    names, registry_of = np.unique(sample.registries(), return_inverse=True)
    cases = np.zeros((len(names), len(vocabulary)), np.int64)
    for rows, _, words in sample.read():
        for report, each in enumerate(words, rows.start):
            if report in firsts:
                cases[registry_of[report], vocabulary.encode(set(each))] += 1
    cases[:, 0] = 0
    common: NDArray[np.int64] = (group.total(cases) >= _FAMILIAR_CASES).sum(axis=0)
    return common


def _outcomes(
    sample: Sample, screen: Screen, settings: Autocode, group: Group
) -> NDArray[np.int64]:
    """[1 + rules, steps]: how many cancers have each step of familiarity, and how many of those
    break each rule."""
    cancers = _cancers(sample, settings)
    counts = np.zeros((1 + len(RULES), _STEPS + 1), np.int64)
    for rows, batch, words in sample.read():
        signs = screen.signs(batch, words)
        steps = (signs.familiarity[cancers[rows]] * _STEPS).astype(int)
        kinds = [steps, *(steps[each] for each in signs.broken[cancers[rows]].T)]
        counts += [np.bincount(each, minlength=_STEPS + 1) for each in kinds]
    return group.total(counts)


def _fitted(first: Guarding, counts: NDArray[np.int64], settings: Autocode) -> Guarding:
    steps, broken = counts[0], dict(zip(RULES, counts[1:], strict=True))
    total = steps.sum()
    off: dict[Guard, str] = dict.fromkeys(settings.without, "it was switched off")
    for rule, count in zip(RULES, counts[1:].sum(axis=1), strict=True):
        if count > _MOST_FLAGGED * total and rule not in off:
            cure = ". Give it terms that suit them" * (rule in ("not-pathology", "no-cancer"))
            off[rule] = f"it flagged {count:,} of {total:,} labelled reports{cure}"
    if total < _FEWEST_REPORTS:
        why = f"it needs {_FEWEST_REPORTS} labelled reports, and there were {total:,}"
        off.setdefault("unfamiliar", why)
    if "unfamiliar" in off:
        return first.model_copy(update={"off": off, "familiar": []})
    if "unknown-words" not in off:  # garbled reports would set the bar for all
        steps = steps - broken["unknown-words"]
    lowest = np.searchsorted(steps.cumsum(), _UNFAMILIAR * total, side="right")
    least = round(float(_MARGIN * lowest / _STEPS), 4)
    return first.model_copy(update={"off": off, "least_familiar": least})


def _gate_counts(
    sample: Sample, temperatures: Sequence[float], settings: Autocode, group: Group
) -> NDArray[np.int64]:
    """`count_misses` of the reportable reports, and of the others."""
    assert settings.reportability
    coder, name = sample.coder, settings.reportability.task
    task = coder.tasks.index(name)
    negative = negative_labels(coder.terms.labels[name], name, settings.reportability.negative)
    parts = [
        probabilities(coder.logits(batch)[task], temperatures[task])[:, negative].sum(axis=1)
        for _, batch in sample.batches()
    ]
    doubts, cases = group.concatenate(np.concatenate([[], *parts])), sample.case_numbers()
    kinds = _cancers(sample, settings), sample.not_reportable(settings.reportability)
    return np.stack([count_misses(doubts[each], cases[each]) for each in kinds])


def _gate(counts: NDArray[np.int64], settings: Autocode) -> Gate:
    """Where no threshold has the guarantee, the model's own answer decides."""
    assert settings.reportability
    chosen = choose_gate(counts[0], settings.reportability.false_negatives, settings.assurance)
    place = np.searchsorted(-DOUBTS, -0.5) if chosen is None else chosen
    (reportable, missed), (others, flagged) = counts[:, :2, : place + 1].sum(axis=2).tolist()
    return Gate(
        asked=settings.reportability,
        threshold=DOUBTS[place],
        is_guaranteed=chosen is not None,
        missed=missed,
        reportable=reportable,
        passed=others - flagged,
        others=others,
    )


def fit_guards(
    samples: Mapping[str, Sample],
    temperatures: Mapping[str, Sequence[float]],
    settings: Autocode,
    terms: dict[str, Any],
    group: Group,
    pool: Pool,
) -> dict[str, Guarding]:
    """``terms`` are the registry's own word lists."""
    common = pool({name: _common_words(each, settings, group) for name, each in samples.items()})
    guards, outcomes = {}, {}
    for name, sample in samples.items():
        familiar = list(compress(sample.coder.terms.vocabulary.words, common[name]))
        guards[name] = Guarding(terms=terms, familiar=familiar)
        outcomes[name] = _outcomes(
            sample, Screen(sample.coder.terms, guards[name]), settings, group
        )
    guards = {name: _fitted(guards[name], each, settings) for name, each in pool(outcomes).items()}
    if not settings.reportability:
        return guards
    counts = pool(
        {
            name: _gate_counts(each, temperatures[name], settings, group)
            for name, each in samples.items()
        }
    )
    return {
        name: each.model_copy(update={"gate": _gate(counts[name], settings)})
        for name, each in guards.items()
    }
