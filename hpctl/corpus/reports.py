"""From a source's files to a stream of reports."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from hpctl.config.data import Data
from hpctl.corpus.dates import reason_to_drop
from hpctl.corpus.entries import Entry, IdCheck, Request, read_entries
from hpctl.corpus.formats import BadRecord
from hpctl.corpus.identifiers import blank_identifiers, identifier_words
from hpctl.corpus.labels import CaseLabels, LabelColumns
from hpctl.corpus.sources import Source, has_identifiers, patient_fields, with_usual_columns
from hpctl.corpus.splits import SPLIT_SPELLINGS, deal_split
from hpctl.errors import UserError

UNNAMED_REGISTRY = "registry"
_USUAL_IDENTIFIERS = ("id", "report_id", "case_id", "patient_id", "patient_name", "record_number")


@dataclass(frozen=True, repr=False, kw_only=True)
class Report(Entry):
    registry: str
    split: str = ""
    labels: tuple[str, ...] = ()  # as the registry spells them; empty where unknown
    invalid: Sequence[str] = ()  # the tasks whose label is not on their code list
    dropped: str | None = None  # why the study leaves it out
    identifiers: Sequence[str] = ()  # the cells that identify the patient


@dataclass(frozen=True)
class UnusedLabels:
    where: str


class _Reader:
    def __init__(self, source: Source, data: Data) -> None:
        self._data, self._labels = data, LabelColumns(data)
        tabular, window = bool(data.label_columns), data.date_window
        self._source = source = with_usual_columns(source) if tabular else source
        columns, label_file = source.columns, source.labels
        dates = [window.diagnosis, *window.procedures] if window else []
        # With a label file, these may be in either file.
        self._either = [*filter(None, [columns.split]), *(data.identifiers or []), *dates]
        patient = patient_fields(source.files[0][0], source.format) if tabular else []
        coded_patient = patient_fields(label_file.file, label_file.format) if label_file else []
        self._identifying = [*(data.identifiers or []), *patient, *coded_patient]
        named = [columns.id, columns.case, columns.text, label_file.case if label_file else None]
        self._labels.check_apart_from([*named, *self._identifying, *_USUAL_IDENTIFIERS])

        required, optional, self._joined = [*filter(None, [columns.registry])], patient, None
        if label_file:
            optional = [*optional, *self._either]
            self._joined = CaseLabels(
                label_file, columns, self._labels, [*self._either, *coded_patient]
            )
        else:
            required += [*self._labels.required, *self._either]
            optional = [*optional, *self._labels.optional]
        self._request = Request(
            columns, required, optional, spans=not tabular, exact_text=not data.tasks
        )

    def _report(self, entry: Entry, split: str | None) -> Report | BadRecord:
        columns, window = self._source.columns, self._data.date_window
        registry = (
            entry.cells[columns.registry]
            if columns.registry
            else self._source.registry or UNNAMED_REGISTRY
        )
        if not registry:
            return BadRecord(entry.where, f"column '{columns.registry}' is empty. Fill it in.")
        joined = self._joined.cells_of(registry, entry.case, entry.where) if self._joined else {}
        if isinstance(joined, str):
            return Report(**vars(entry), registry=registry, dropped=joined)
        cells = {**joined, **entry.cells, **{name: cell for name, cell in joined.items() if cell}}
        for column in set(self._either) - cells.keys():
            raise UserError(
                f"{entry.where}: neither this file nor its labels has a column '{column}'."
            )
        if columns.split and not (split := SPLIT_SPELLINGS.get(cells[columns.split].casefold())):
            return BadRecord(entry.where, f"column '{columns.split}' must be train, val or test.")
        try:
            dropped = reason_to_drop(cells, window) if window else None
        except ValueError as error:
            return BadRecord(entry.where, str(error))
        labels, invalid = self._labels.labels(cells)
        return Report(
            **vars(entry),
            registry=registry,
            split=split or deal_split(entry.case, self._data.split),
            labels=labels,
            invalid=invalid,
            dropped=dropped,
            identifiers=[
                each[name]
                for each in (entry.cells, joined)
                for name in self._identifying
                if each.get(name)
            ],
        )

    def __iter__(self) -> Iterator[Report | BadRecord | UnusedLabels]:
        source, ids = self._source, IdCheck(self._source.columns)
        yield from self._joined.load() if self._joined else []
        for path, split in source.files:
            for entry in read_entries(path, source.format, self._request, split):
                yield (
                    entry
                    if isinstance(entry, BadRecord)
                    else ids.fault(entry) or self._report(entry, split)
                )
        yield from map(UnusedLabels, self._joined.unused() if self._joined else [])


def read_reports(source: Source, data: Data) -> Iterator[Report | BadRecord | UnusedLabels]:
    """Every record of the source's files comes out as one of these. None is passed over."""
    return iter(_Reader(source, data))


def identifiers_by_case(source: Source, data: Data) -> dict[tuple[str, str], tuple[str, ...]]:
    """By registry and case, the words that identify the patient in any of the case's records."""
    cases: dict[tuple[str, str], tuple[str, ...]] = {}
    for report in read_reports(source, data) if has_identifiers(source, data) else []:
        if isinstance(report, Report) and report.identifiers:
            case = report.registry, report.case
            cases[case] = tuple(identifier_words(report.identifiers).union(cases.get(case, ())))
    return cases


def kept_reports(
    source: Source, data: Data, mine: Callable[[Report], bool] = bool
) -> Iterator[Report]:
    """Those that the study uses, without their identifiers. The census accounts for the rest."""
    identifiers = identifiers_by_case(source, data)
    for report in read_reports(source, data):
        if isinstance(report, Report) and not report.dropped and mine(report):
            text, count = blank_identifiers(
                report.text, identifiers.get((report.registry, report.case), ())
            )
            yield (
                replace(report, text=text, changes={**report.changes, "identifiers blanked": count})
                if count
                else report
            )
