"""What `hpctl.load_model` returns. Each has one public method."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hpctl.errors import UserError
from hpctl.parallel.layout import available_cores
from hpctl.predicting import load_predictor
from hpctl.predicting.answers import Answers
from hpctl.predicting.base import checked_texts, in_batches
from hpctl.predicting.coder import Coder
from hpctl.predicting.span_finder import SpanFinder
from hpctl.training.devices import choose_device


class Classifier:
    def __init__(self, coder: Coder) -> None:
        self._coder = coder

    def predict(
        self,
        texts: Iterable[str],
        *,
        top_k: int = 1,
        phrases: bool = False,
        cases: Iterable[str] | None = None,
        combinations: str | Path | None = None,
        registry: str | None = None,
    ) -> list[dict[str, Any]]:
        """One dict a report, with the columns of ``hpctl predict``.

        Given each report's case, one dict a case instead, in order of first appearance.
        """
        coder = self._coder
        asked = coder.ask(top_k, phrases, combinations, registry)
        parts = [coder.read(some, asked) for some in in_batches(checked_texts(texts))]
        listed = None if cases is None else list(cases)
        if listed is not None and len(listed) != sum(len(part.flags) for part in parts):
            raise UserError("predict needs one case for each text.")
        if not parts:
            return []
        answers, columns = Answers.joined(parts), coder.columns(asked)
        if listed is None:
            rows = coder.rows(answers, asked, "report", [registry] * len(answers.flags))
            return [dict(zip(columns, row, strict=True)) for row in rows]
        names, answers, _ = coder.by_case(answers, listed, asked)
        rows = coder.rows(answers, asked, "case", [registry] * len(names))
        return [
            {"case": name, **dict(zip(columns, row, strict=True))}
            for name, row in zip(names, rows, strict=True)
        ]


class Tagger:
    def __init__(self, finder: SpanFinder) -> None:
        self._finder = finder

    def predict(self, texts: Iterable[str], *, values: bool = False) -> list[Any]:
        """For each report, its spans: dicts of ``type``, ``start``, ``end`` and ``text``.

        With ``values``, one dict a report of the nine registry variables, each a string.
        """
        return [
            row
            for some in in_batches(checked_texts(texts))
            for row in self._finder.rows(some, [None] * len(some), values)
        ]


def load(folder: Path, device: str) -> Classifier | Tagger:
    predictor = load_predictor(folder, choose_device(device, 0), available_cores())
    return Classifier(predictor) if isinstance(predictor, Coder) else Tagger(predictor)
