"""Calibrating a classifier on labelled reports. Only sums and counts leave a registry."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from hpctl.config.schema import Autocode, Unit
from hpctl.config.section import WHOLE_REPORT
from hpctl.evaluation.thresholds import choose_threshold, count_outcomes
from hpctl.parallel.group import Group
from hpctl.predicting.answers import Answers, flag_reports, probabilities, rank_answers
from hpctl.predicting.calibration import Calibration
from hpctl.predicting.coder import Coder
from hpctl.shards.batch import Batch
from hpctl.streams import stream_key

# From the figures of each registry on this rank, to their sums over all that share its model.
Pool = Callable[[Mapping[str, NDArray[Any]]], Mapping[str, NDArray[Any]]]

_TEMPERATURES = 2 ** (np.arange(-16, 17) / 8)
_UNITS: tuple[Unit, ...] = ("report", "case")
_UNKNOWN, _NEW = -2, -3  # a label that is missing, and one that the model cannot give


@dataclass(frozen=True, repr=False)
class Sample:
    """A registry's labelled reports, which its model has not trained on."""

    coder: Coder
    batches: Callable[[], Iterator[tuple[slice, Batch]]]  # this rank's part, each with its rows
    ids: Sequence[str]
    cases: Sequence[str]
    codes: NDArray[Any]  # [reports, tasks]

    def truth(self) -> NDArray[np.int64]:
        numbers = [
            {"": _UNKNOWN, **{label: k for k, label in enumerate(each)}}
            for each in self.coder.model.terms.labels.values()
        ]
        return np.array(
            [
                [each.get(code, _NEW) for code in column]
                for each, column in zip(numbers, self.codes.T, strict=True)
            ]
        ).T


def _likelihoods(sample: Sample, group: Group) -> NDArray[np.float64]:
    """[tasks, temperatures]: the summed log likelihood of the true labels."""
    truth, sums = sample.truth(), []
    for rows, batch in sample.batches():
        for logits, labels in zip(sample.coder.logits(batch), truth[rows].T, strict=True):
            known = logits[labels >= 0].astype(np.float64)
            gaps = known - known[np.arange(len(known)), labels[labels >= 0], None]
            sums.append(
                [-logsumexp(gaps / t, axis=1).sum() if gaps.size else 0.0 for t in _TEMPERATURES]
            )
    by_batch = group.concatenate(np.array(sums).reshape(-1, truth.shape[1], len(_TEMPERATURES)))
    return by_batch.sum(axis=0)  # type: ignore[no-any-return]


def _answers(sample: Sample, temperatures: Sequence[float], group: Group) -> Answers:
    coder, parts = (
        sample.coder,
        [rank_answers([np.empty((0, 0))] * len(temperatures), np.empty(0, int), 1)],
    )
    for _, batch in sample.batches():
        chances = list(map(probabilities, coder.logits(batch), temperatures))
        parts.append(rank_answers(chances, flag_reports(batch, coder.is_word), top=1))
    return Answers.joined(parts).gathered(group)


def _count(answers: Answers, truth: NDArray[np.int64]) -> NDArray[np.int64]:
    """[tasks + 1, thresholds, 2]. A whole report counts only if all of its labels are known."""
    known, right = truth != _UNKNOWN, answers.labels[:, :, 0] == truth
    known, right = (np.column_stack([each, each.all(axis=1)]) for each in (known, right))
    known &= (answers.flags == 0)[:, None]
    columns = zip(answers.with_whole_report().T, known.T, right.T, strict=True)
    return np.stack(
        [count_outcomes(confidences[used], hits[used]) for confidences, used, hits in columns]
    )


def _outcomes(sample: Sample, temperatures: Sequence[float], group: Group) -> NDArray[np.int64]:
    """For reports and then for cases. A case's reports are alike, so just one of them counts."""
    answers, truth = _answers(sample, temperatures, group), sample.truth()
    shuffled = sorted(
        range(len(truth)), key=lambda report: stream_key("calibrate", sample.ids[report])
    )
    one_a_case = list({sample.cases[report]: report for report in shuffled}.values())
    _, by_case, chosen = answers.by_case(sample.cases)
    return np.stack(
        [
            _count(answers.of(one_a_case), truth[one_a_case]),
            _count(by_case, np.take_along_axis(truth, chosen, 0)),
        ]
    )


def calibrate(
    samples: Mapping[str, Sample], settings: Autocode, group: Group, pool: Pool
) -> dict[str, Calibration]:
    """Each registry's calibration: a temperature a task by likelihood, then the thresholds."""
    likelihoods = pool({name: _likelihoods(sample, group) for name, sample in samples.items()})
    # With no labels every temperature is as likely, and the nearest to 1 is taken.
    preference = np.argsort(abs(np.log(_TEMPERATURES)), kind="stable")
    temperatures = {
        name: _TEMPERATURES[preference[sums[:, preference].argmax(axis=1)]].tolist()
        for name, sums in likelihoods.items()
    }
    counts = pool(
        {name: _outcomes(sample, temperatures[name], group) for name, sample in samples.items()}
    )
    calibrations = {}
    for name, sample in samples.items():
        tasks = sample.coder.tasks
        choices = {
            unit: {
                task: choose_threshold(each, settings.target, settings.assurance)
                for task, each in zip((*tasks, WHOLE_REPORT), by_task, strict=True)
            }
            for unit, by_task in zip(_UNITS, counts[name], strict=True)
        }
        calibrations[name] = Calibration(
            settings.target,
            settings.assurance,
            dict(zip(tasks, temperatures[name], strict=True)),
            choices,
        )
    return calibrations
