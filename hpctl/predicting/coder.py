"""A classifier's bundle, from raw text to codes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpctl.config.schema import Unit
from hpctl.config.section import WHOLE_REPORT
from hpctl.corpus.spellings import commonest
from hpctl.errors import UserError, did_you_mean
from hpctl.models.mtcnn import MTCNN
from hpctl.models.tfidf_svm import TfidfSVM
from hpctl.predicting.answers import (
    FLAGS,
    Answers,
    Case,
    flag_reports,
    probabilities,
    rank_answers,
    word_mask,
)
from hpctl.predicting.base import on_threads
from hpctl.predicting.calibration import Calibration
from hpctl.predicting.phrases import driving_phrases
from hpctl.predicting.restriction import Restriction
from hpctl.shards.batch import Batch, offsets_of
from hpctl.text.tokens import ByChunk

MAX_TOP = 100


@dataclass(frozen=True)
class Asked:
    top: int = 1
    phrases: bool = False
    restriction: Restriction | None = None


class Coder:
    def __init__(
        self, model: MTCNN | TfidfSVM, threads: int, calibration: Calibration | None
    ) -> None:
        self.tasks = list(model.terms.labels)
        self.model, self._threads, self._calibration = model, threads, calibration
        self.is_word = word_mask(model.terms.vocabulary)
        terms = model.terms
        self._numbers = ByChunk(terms.vocabulary.number)
        usual = {
            task: list(
                commonest(
                    dict(zip(labels, each[task], strict=True)) for each in terms.spellings.values()
                ).values()
            )
            for task, labels in terms.labels.items()
        }
        self._spellings: dict[str | None, Mapping[str, Sequence[str]]] = {None: usual}
        self._spellings.update(terms.spellings.items())

    def spellings(self, registry: str | None, task: str) -> dict[str, str]:
        """A registry that the model does not know gets the spelling of most that it does."""
        spelt = self._spellings.get(registry, self._spellings[None])[task]
        return dict(zip(self.model.terms.labels[task], spelt, strict=True))

    def promises(self, unit: Unit) -> Iterator[str]:
        yield from (
            self._calibration.describe(unit)
            if self._calibration
            else ["Nothing is autocoded until `hpctl calibrate` has run."]
        )

    def ask(
        self, top: int, phrases: bool, combinations: str | Path | None, registry: str | None
    ) -> Asked:
        if not 1 <= top <= MAX_TOP:
            raise UserError(f"top-k must be from 1 to {MAX_TOP}.")
        if registry not in self._spellings:
            known = list(self.model.terms.spellings)
            hint = did_you_mean(str(registry), known) or f" It knows {', '.join(known)}."
            raise UserError(f"The model has no spellings of a registry '{registry}'.{hint}")
        return Asked(
            top,
            phrases,
            Restriction(Path(combinations), self.model.terms.labels) if combinations else None,
        )

    def batch(self, texts: Sequence[str]) -> Batch:
        reports = [
            list(islice(self._numbers.read(text), self.model.settings.max_tokens)) for text in texts
        ]
        tokens = np.fromiter(chain.from_iterable(reports), np.int64)
        return Batch(tokens=tokens, offsets=offsets_of(map(len, reports)))

    def logits(self, batch: Batch) -> list[NDArray[np.float32]]:
        with on_threads(self.model, self._threads):
            return self.model.predict(batch)

    def answer(self, batch: Batch, asked: Asked) -> Answers:
        temperatures = self._calibration.temperatures if self._calibration else {}
        chances = [
            probabilities(each, temperatures.get(task, 1))
            for task, each in zip(self.tasks, self.logits(batch), strict=True)
        ]
        first = asked.restriction.likeliest(chances) if asked.restriction else None
        return rank_answers(chances, flag_reports(batch, self.is_word), asked.top, first)

    def read(self, texts: Sequence[str], asked: Asked) -> Answers:
        batch = self.batch(texts)
        answers = self.answer(batch, asked)
        if not asked.phrases:
            return answers
        assert isinstance(self.model, MTCNN)
        return replace(
            answers, phrases=driving_phrases(self.model, texts, batch, answers.labels[:, :, 0])
        )

    def by_case(
        self, answers: Answers, cases: Iterable[Case], asked: Asked
    ) -> tuple[list[Case], Answers, NDArray[np.int64]]:
        return answers.by_case(cases, asked.restriction.tasks if asked.restriction else [])

    def autocoded(self, answers: Answers, unit: Unit) -> NDArray[np.bool_]:
        """[reports, tasks + 1]. The guarantee is for the model's own answers, so none overruled."""
        choices = self._calibration.choices[unit] if self._calibration else {}
        thresholds = [
            choices[task].threshold if choices else None for task in (*self.tasks, WHOLE_REPORT)
        ]
        sure = answers.with_whole_report() >= [
            np.inf if each is None else each for each in thresholds
        ]
        overruled = np.column_stack([answers.overruled, answers.overruled.any(axis=1)])
        return sure & ~overruled & (answers.flags == 0)[:, None]  # type: ignore[no-any-return]

    def columns(self, asked: Asked) -> list[str]:
        others = [
            f"_{place}{part}" for place in range(2, asked.top + 1) for part in ("", "_confidence")
        ]
        extras = [*others, *["_phrases"] * asked.phrases]
        return [
            *(task + part for task in self.tasks for part in ("", "_confidence", "_auto")),
            *(f"{WHOLE_REPORT}_confidence", f"{WHOLE_REPORT}_auto", "flag"),
            *(task + part for task in self.tasks for part in extras),
        ]

    def rows(
        self, answers: Answers, asked: Asked, unit: Unit, registries: Sequence[str | None]
    ) -> Iterator[list[Any]]:
        """As `columns` has them."""
        sure, whole = self.autocoded(answers, unit), answers.with_whole_report()[:, -1].round(6)
        for report, registry in enumerate(registries):
            spellings = self._spellings.get(registry, self._spellings[None])
            labels, confidences = (
                answers.labels[report].tolist(),
                answers.confidences[report].round(6).tolist(),
            )
            autos, row = sure[report].tolist(), []
            extras: list[object] = []
            for k, task in enumerate(self.tasks):
                spelt = [spellings[task][label] if label >= 0 else "" for label in labels[k]]
                row += [spelt[0], confidences[k][0], autos[k]]
                extras += chain.from_iterable(zip(spelt[1:], confidences[k][1:], strict=True))
                extras += [answers.phrases[report, k]] * asked.phrases
            yield [*row, float(whole[report]), autos[-1], FLAGS[answers.flags[report]], *extras]
