"""Giving a report one code a task."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from pathlib import Path

from hpctl.corpus.sources import Report
from hpctl.evaluation.predictions import Predictions, prediction_columns, read_predictions
from hpctl.models.base import Model
from hpctl.models.mtcnn import MTCNN
from hpctl.parallel.group import Group
from hpctl.problems.base import Problem, Row
from hpctl.shards.examples import ReportExamples, Reports
from hpctl.shards.reader import RegistryShards
from hpctl.shards.writer import Encoded
from hpctl.text.tokens import TOKENISER, tokenise
from hpctl.training.loop import scoring_batches


class Coding(Problem):
    TOKENISER = TOKENISER

    def encode(self, report: Report) -> Encoded:
        return Encoded({"tokens": tokenise(report.text)})

    def training_labels(self, shards: RegistryShards) -> dict[str, list[str]]:
        columns = zip(self.config.data.tasks, Reports([shards], "train").labels().T, strict=True)
        return {task: sorted(set(labels) - {""}) for task, labels in columns}

    def no_labels(self, task: str) -> str:
        return f"data.tasks: column '{task}' is empty in every training report."

    def examples(
        self, model: Model, reports: Reports, only_words: Container[str] | None = None
    ) -> ReportExamples:
        assert isinstance(model, MTCNN)
        terms = model.terms
        return ReportExamples(
            reports, terms.vocabulary, terms.labels, model.settings.max_tokens, only_words
        )

    def tables(self) -> dict[str, list[str]]:
        return {"predictions": prediction_columns(self.config.data.tasks)}

    def predict(self, model: MTCNN, reports: Reports, registry: str, group: Group) -> Iterator[Row]:
        examples = self.examples(model, reports)
        ids, cases, truths = reports.column("ids"), reports.column("cases"), reports.labels()
        for indices in scoring_batches(examples, group):
            answers = zip(*model.predict(examples.batch(indices)).values(), strict=True)
            for index, answer in zip(indices, answers, strict=True):
                row: list[object] = [ids[index], cases[index], registry]
                for true, (label, confidence) in zip(truths[index], answer, strict=True):
                    row += [true, label, round(confidence, 6)]
                yield "predictions", row

    def read_predictions(self, tables: Mapping[str, Path]) -> Predictions:
        return read_predictions(tables["predictions"])
