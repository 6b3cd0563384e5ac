"""Giving a report one code a task."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any

from hpctl.config.section import WHOLE_REPORT
from hpctl.corpus.reports import Report
from hpctl.corpus.spellings import LabelOffer, agree_labels, respell, usual_spellings
from hpctl.evaluation.predictions import (
    Predictions,
    prediction_columns,
    read_autocoded,
    read_predictions,
)
from hpctl.models.base import Model, Terms
from hpctl.models.mtcnn import MTCNN
from hpctl.models.tfidf_svm import TfidfSVM
from hpctl.parallel.group import Group
from hpctl.predicting.calibrating import Pool, Sample, calibrate
from hpctl.predicting.calibration import Calibration
from hpctl.predicting.coder import Asked, Coder
from hpctl.problems.base import Problem, Row
from hpctl.shards.batch import Batch
from hpctl.shards.examples import ReportExamples, Reports
from hpctl.shards.reader import RegistryShards
from hpctl.shards.writer import Encoded
from hpctl.text.tokens import TOKENISER, tokenise
from hpctl.text.vocabulary import Vocabulary
from hpctl.training.loop import scoring_batches


class Coding(Problem):
    TOKENISER = TOKENISER

    def encode(self, report: Report) -> Encoded:
        return Encoded({"tokens": tokenise(report.text)}, notes=report.changes)

    def training_labels(self, shards: RegistryShards) -> LabelOffer:
        columns = zip(self.config.data.tasks, Reports([shards], "train").labels().T, strict=True)
        return {task: usual_spellings(task, cells) for task, cells in columns}

    def label_cases(self, shards: RegistryShards) -> dict[str, Counter[str]]:
        reports, tasks = Reports([shards], "train"), self.config.data.tasks
        cases = reports.column("cases")
        return {
            task: Counter(label for _, label in set(zip(cases, labels, strict=True)))
            for task, labels in zip(tasks, reports.codes(tasks).T, strict=True)
        }

    def no_labels(self, task: str) -> str:
        return f"data.tasks: column '{task}' is missing or empty in every training report."

    def examples(
        self,
        model: Model | TfidfSVM,
        reports: Reports,
        only_words: Container[str] | None = None,
        only_labels: LabelOffer | None = None,
    ) -> ReportExamples:
        assert isinstance(model, MTCNN | TfidfSVM)
        labels = {
            task: [
                label if only_labels is None or label in only_labels[task] else None
                for label in each
            ]
            for task, each in model.terms.labels.items()
        }
        return ReportExamples(
            reports, model.terms.vocabulary, labels, model.settings.max_tokens, only_words
        )

    def _sample(self, coder: Coder, reports: Reports, group: Group) -> Sample:
        examples = self.examples(coder.model, reports)

        def batches() -> Iterator[tuple[slice, Batch]]:
            for indices in scoring_batches(examples, group):
                yield slice(indices[0], indices[-1] + 1), examples.batch(indices)

        ids, cases = (reports.column(name).tolist() for name in ("ids", "cases"))
        return Sample(coder, batches, ids, cases, reports.codes(coder.tasks))

    def calibration_inputs(self) -> object:
        return self.config.autocode.model_dump()

    def calibrate(
        self, held: Mapping[str, tuple[Any, Reports]], group: Group, pool: Pool
    ) -> dict[str, Calibration]:
        samples = {
            name: self._sample(coder, reports, group) for name, (coder, reports) in held.items()
        }
        return calibrate(samples, self.config.autocode, group, pool)

    def fit_baseline(self, name: str, shards: Mapping[str, RegistryShards]) -> Coder:
        counts = sum((each.per_word("reports") for each in shards.values()), Counter[str]())
        words = (word for word, n in counts.items() if n >= self.config.vocabulary.min_reports)
        offers = {registry: self.training_labels(each) for registry, each in shards.items()}
        svm = TfidfSVM(Terms(Vocabulary(words), *agree_labels(offers)))
        examples = self.examples(svm, Reports(list(shards.values()), "train"))
        svm.fit(map(examples.batch, scoring_batches(examples, Group())))
        return Coder(svm, threads=1, calibration=None)

    def tables(self) -> dict[str, list[str]]:
        tasks = self.config.data.tasks
        return {
            "predictions": prediction_columns(tasks, "confidence"),
            "autocode": prediction_columns([*tasks, WHOLE_REPORT]),
        }

    def predict(self, model: Coder, reports: Reports, registry: str, group: Group) -> Iterator[Row]:
        sample, spellings = self._sample(model, reports, group), []
        for task, written in zip(model.tasks, reports.labels().T, strict=True):
            # A model from elsewhere knows nothing of this registry's spelling, but its labels do.
            own, known = usual_spellings(task, written), model.spellings(registry, task)
            ours = known if registry in model.model.terms.spellings else own
            spellings.append({"": "", **respell(ours, {**known, **own})})
        names = [[*labels, ""] for labels in model.model.terms.labels.values()]
        for rows, batch in sample.batches():
            answers = model.answer(batch, Asked())
            autos, confidences = (
                model.autocoded(answers, "report"),
                answers.confidences[:, :, 0].round(6).tolist(),
            )
            for k, (id_, case, codes) in enumerate(
                zip(sample.ids[rows], sample.cases[rows], sample.codes[rows], strict=True)
            ):
                true = [spelt[code] for spelt, code in zip(spellings, codes, strict=True)]
                found = [
                    spelt[each[label]]
                    for spelt, each, label in zip(
                        spellings, names, answers.labels[k, :, 0], strict=True
                    )
                ]
                yield (
                    "predictions",
                    [id_, case, registry, *_interleaved(true, found, confidences[k])],
                )
                true, found = (
                    [*true, " ".join(true) if all(true) else ""],
                    [*found, " ".join(found)],
                )
                autocoded = [
                    label if auto else "" for label, auto in zip(found, autos[k], strict=True)
                ]
                yield "autocode", [id_, case, registry, *_interleaved(true, autocoded)]

    def read_predictions(self, tables: Mapping[str, Path]) -> list[Predictions]:
        return [read_predictions(tables["predictions"]), read_autocoded(tables["autocode"])]


def _interleaved(*columns: list[Any]) -> list[Any]:
    return [cell for cells in zip(*columns, strict=True) for cell in cells]
