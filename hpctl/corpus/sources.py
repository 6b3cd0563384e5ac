"""From the config's files to a stream of reports."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hpctl.config.data import Columns, Data, Format, LabelFile
from hpctl.corpus.dates import reason_to_drop
from hpctl.corpus.entries import Entry, IdCheck, Request, read_entries
from hpctl.corpus.formats import BadRecord, detect_format, standard_columns
from hpctl.corpus.identifiers import FORMAT_IDENTIFIERS, blank_identifiers, identifier_words
from hpctl.corpus.labels import CaseLabels, LabelColumns
from hpctl.corpus.splits import SPLIT_SPELLINGS, SPLITS, deal_split
from hpctl.errors import UserError

_ONLY_REGISTRY = "registry"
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


@dataclass(frozen=True)
class Source:
    """Files within which ids are unique: the one table, or the files of one registry."""

    registry: str | None  # None for the one table
    files: tuple[tuple[Path, str | None], ...]  # each with its split, if it holds just one
    columns: Columns
    format: Format | None
    labels: LabelFile | None


def sources_of(data: Data) -> list[Source]:
    if data.reports:
        return [Source(None, ((data.reports, None),), data.columns, data.format, data.labels)]
    sources = []
    for registry, files in sorted(data.registries.items()):
        own = files.columns.model_dump(exclude_unset=True) if files.columns else {}
        columns = data.columns.model_copy(update={**own, "registry": None})
        paths: tuple[tuple[Path, str | None], ...] = tuple(
            (getattr(files, split), split) for split in SPLITS if getattr(files, split)
        )
        if files.reports:
            paths = ((files.reports, None),)
        else:
            columns = columns.model_copy(update={"split": None})
        sources.append(
            Source(
                registry, paths, columns, files.format or data.format, files.labels or data.labels
            )
        )
    return sources


def _with_usual_columns(source: Source) -> Source:
    """Fill in what a format defines: BARDI's split, and the key that HL7 and NAACCR XML share."""
    (path, file_split), columns, labels = source.files[0], source.columns, source.labels
    if source.format in ("brat", "conll"):
        return source
    format, changes = source.format or detect_format(path), {}
    if not (columns.split or file_split):
        changes["split"] = standard_columns(path, format).get("split")
    if (
        labels
        and not columns.case
        and format == "hl7"
        and (labels.format or detect_format(labels.file)) == "naaccr-xml"
    ):
        changes["case"] = labels.case or "record_number"
    return replace(source, columns=columns.model_copy(update=changes))


def _patient_fields(path: Path, format: Format | None) -> list[str]:
    return FORMAT_IDENTIFIERS.get(format or detect_format(path), [])


def has_identifiers(source: Source, data: Data) -> bool:
    """Whether the config or a file's format says what identifies a patient."""
    labels = [(source.labels.file, source.labels.format)] if source.labels else []
    files = [(source.files[0][0], source.format), *labels] if data.label_columns else []
    return bool(data.identifiers) or any(_patient_fields(*file) for file in files)


def _report(
    entry: Entry, cells: Mapping[str, str], source: Source, file_split: str | None, data: Data
) -> Report | BadRecord:
    columns, window = source.columns, data.date_window
    if columns.split and not (file_split := SPLIT_SPELLINGS.get(cells[columns.split].casefold())):
        return BadRecord(entry.where, f"column '{columns.split}' must be train, val or test.")
    try:
        dropped = reason_to_drop(cells, window) if window else None
    except ValueError as error:
        return BadRecord(entry.where, str(error))
    split = file_split or deal_split(entry.case, data.split)
    return Report(**vars(entry), registry=_registry(entry, source), split=split, dropped=dropped)


def _registry(entry: Entry, source: Source) -> str:
    column = source.columns.registry
    return entry.cells[column] if column else source.registry or _ONLY_REGISTRY


def read_reports(source: Source, data: Data) -> Iterator[Report | BadRecord | UnusedLabels]:
    """Every record of the source's files comes out as one of these. None is passed over."""
    source = _with_usual_columns(source) if data.label_columns else source
    columns, window, label_columns = source.columns, data.date_window, LabelColumns(data)
    own = [columns.registry] if columns.registry else []
    # With a label file, these may be in either file.
    either = [
        *filter(None, [columns.split]),
        *(data.identifiers or []),
        *([window.diagnosis, *window.procedures] if window else []),
    ]
    request = Request(columns, own, either, spans=not data.label_columns, exact_text=not data.tasks)
    joined, patient = (
        None,
        _patient_fields(source.files[0][0], source.format) if data.label_columns else [],
    )
    coded_patient = (
        _patient_fields(source.labels.file, source.labels.format) if source.labels else []
    )
    if source.labels:
        joined = CaseLabels(source.labels, columns, label_columns, [*either, *coded_patient])
        yield from joined.load()
    else:
        request = replace(
            request,
            required=[*own, *label_columns.required, *either],
            optional=label_columns.optional,
        )

    request = replace(request, optional=[*request.optional, *patient])
    identifying = [*(data.identifiers or []), *patient, *coded_patient]
    named = [columns.id, columns.case, columns.text, source.labels.case if source.labels else None]
    label_columns.check_apart_from([*named, *identifying, *_USUAL_IDENTIFIERS])

    ids = IdCheck(columns)
    for path, file_split in source.files:
        for entry in read_entries(path, source.format, request, file_split):
            if isinstance(entry, BadRecord):
                yield entry
            elif fault := ids.fault(entry):
                yield fault
            elif not _registry(entry, source):
                yield BadRecord(entry.where, f"column '{columns.registry}' is empty. Fill it in.")
            elif isinstance(
                found := joined.cells_of(_registry(entry, source), entry.case, entry.where)
                if joined
                else {},
                str,
            ):
                yield Report(**vars(entry), registry=_registry(entry, source), dropped=found)
            else:
                cells = {
                    **entry.cells,
                    **{
                        name: cell
                        for name, cell in found.items()
                        if cell or name not in entry.cells
                    },
                }
                for column in set(either) - cells.keys():
                    raise UserError(
                        f"Neither {path} nor its label file has a column '{column}'. Add it."
                    )
                report = _report(entry, cells, source, file_split, data)
                labels, invalid = label_columns.labels(cells)
                identifiers = [
                    each[name]
                    for each in (entry.cells, found)
                    for name in identifying
                    if each.get(name)
                ]
                yield (
                    report
                    if isinstance(report, BadRecord)
                    else replace(report, labels=labels, invalid=invalid, identifiers=identifiers)
                )
    yield from map(UnusedLabels, joined.unused() if joined else [])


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
