"""How many test cases each score rests on."""

from __future__ import annotations

import numpy as np

from hpctl.config.section import POOLED
from hpctl.evaluation.predictions import Predictions


def supporting_cases(predictions: Predictions) -> dict[tuple[str, str, str], int]:
    """By registry, task and metric: the cases with a true value, or with an answer if fewer."""
    tally = predictions.tally
    support = {}
    hits, alarms, misses = (tally.counts.tocsc()[:, kind::3] for kind in range(3))
    sides = (hits + misses, hits + alarms)
    registries = np.array([registry for registry, _, _ in predictions.reports], object)
    numbers: dict[tuple[str, str], int] = {}
    cases = np.array([numbers.setdefault(each[:2], len(numbers)) for each in predictions.reports])
    scopes = {name: registries == name for name in set(registries)}
    scopes[POOLED] = np.ones(len(cases), bool)
    for (task, metric), classes in tally.classes.items():
        columns = slice(classes.start, classes.stop) if classes else slice(None)
        counted = [side[:, columns].sum(axis=1) > 0 for side in sides]
        for name, within in scopes.items():
            sizes = [len(np.unique(cases[within & each])) for each in counted]
            support[name, task, metric] = min(filter(None, sizes), default=0)
    return support
