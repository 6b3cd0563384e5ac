"""What `hpctl.load_model` returns. Each has one public method."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any

from hpctl.data.shards.timelines import CaseTexts
from hpctl.errors import UserError
from hpctl.inference.answers import FLAGS, Answers
from hpctl.inference.base import batches_of, checked_cases, checked_dates, checked_texts, in_batches
from hpctl.inference.coder import Coder
from hpctl.inference.guards.screen import are_mostly_flagged, describe_flags
from hpctl.inference.loading import load_predictor
from hpctl.inference.span_finder import SpanFinder
from hpctl.parallel.layout import available_cores
from hpctl.training.devices import choose_device


def _warn_if_most_are_flagged(answers: Answers) -> None:
    counts = Counter(FLAGS[flag] for flag in answers.flags)
    if are_mostly_flagged(counts):
        warnings.warn(" ".join(describe_flags(counts, "row")), stacklevel=3)


def _in_cases(
    texts: Iterable[str], cases: Sequence[Hashable] | None, dates: Iterable[object] | None
) -> CaseTexts:
    listed = list(texts)
    names = range(len(listed)) if cases is None else cases
    days = [None] * len(listed) if dates is None else list(checked_dates(dates))
    if not len(listed) == len(names) == len(days):
        raise UserError("predict needs one case and one date for each text.")
    found = CaseTexts(zip(listed, names, days, strict=True))
    for caution in found.cautions() if len(listed) > 1 else []:
        warnings.warn(caution, stacklevel=3)
    return found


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
        dates: Iterable[object] | None = None,
        by_case: bool = True,
    ) -> list[dict[str, Any]]:
        """One dict a report, with the columns of ``hpctl predict``.

        Given each report's case, one dict a case instead, in order of first appearance, unless
        ``by_case`` is false. A model with context reads each report with those of its case, in the
        order of their ``dates``. Of a data frame, the column ``text`` is read.
        """
        coder = self._coder
        asked = coder.ask(top_k, phrases, combinations, registry)
        listed = None if cases is None else checked_cases(cases)
        batches = in_batches(checked_texts(texts))
        if coder.encoder.READS_CASES:
            batches = batches_of(_in_cases(checked_texts(texts), listed, dates))
        parts = [coder.read(some, asked) for some in batches]
        if listed is not None and len(listed) != sum(len(part.flags) for part in parts):
            raise UserError("predict needs one case for each text.")
        if not parts:
            return []
        listed = listed if by_case else None
        if caveat := coder.caveat("report" if listed is None else "case"):
            warnings.warn(caveat, stacklevel=2)
        answers = Answers.joined(parts)
        columns = coder.columns(asked)
        if listed is None:
            _warn_if_most_are_flagged(answers)
            rows = coder.rows(answers, asked, "report", [registry] * len(answers.flags))
            return [dict(zip(columns, row, strict=True)) for row in rows]
        names, answers = coder.by_case(answers, listed, asked)
        _warn_if_most_are_flagged(answers)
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


def load(folder: Path, device: str, factory: object) -> Classifier | Tagger:
    predictor = load_predictor(folder, choose_device(device, 0), available_cores(), factory)
    return Classifier(predictor) if isinstance(predictor, Coder) else Tagger(predictor)
