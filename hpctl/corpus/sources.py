"""From the config's files to a stream of reports."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hpctl.config.data import Columns, Data, Format
from hpctl.corpus.dates import reason_to_drop
from hpctl.corpus.entries import Entry, read_entries
from hpctl.corpus.splits import SPLIT_SPELLINGS, SPLITS, deal_split
from hpctl.errors import UserError
from hpctl.spans import Span, Token

_ONLY_REGISTRY = "registry"


@dataclass(frozen=True, repr=False)  # no repr, which could carry the text into a log
class Report:
    id: str
    case: str
    registry: str
    split: str
    text: str
    labels: tuple[str, ...]  # one a task; empty where unknown
    where: str  # the file and line
    dropped: str | None  # why the study leaves it out
    spans: Sequence[Span] | None = None  # None if the file has no spans
    sentences: list[list[Token]] | None = None  # the file's own tokens, if it has them
    changes: Mapping[str, int] = field(default_factory=dict)  # what reading did to the spans


@dataclass(frozen=True)
class Source:
    """Files within which ids are unique: the one table, or the files of one registry."""

    registry: str | None  # None for the one table
    files: tuple[tuple[Path, str | None], ...]  # each with its split, if it holds just one
    columns: Columns
    format: Format | None


def sources_of(data: Data) -> list[Source]:
    if data.reports:
        return [Source(None, ((data.reports, None),), data.columns, data.format)]
    sources = []
    for registry, files in sorted(data.registries.items()):
        own = files.columns.model_dump(exclude_unset=True) if files.columns else {}
        columns = data.columns.model_copy(update={**own, "registry": None})
        format = files.format or data.format
        if files.reports:
            sources.append(Source(registry, ((files.reports, None),), columns, format))
        else:
            paths = tuple(
                (getattr(files, split), split) for split in SPLITS if getattr(files, split)
            )
            sources.append(
                Source(registry, paths, columns.model_copy(update={"split": None}), format)
            )
    return sources


def _split_of(entry: Entry, column: str) -> str:
    split = SPLIT_SPELLINGS.get(entry.cells[column].casefold())
    if not split:
        raise UserError(f"{entry.where}: column '{column}' must be train, val or test.")
    return split


def read_reports(source: Source, data: Data) -> Iterator[Report]:
    columns, window = source.columns, data.date_window
    required = [name for name in (columns.case, columns.registry, columns.split) if name]
    dates = [window.diagnosis, *window.procedures] if window else []
    wanted = [*required, *data.label_columns, *dates]
    for path, file_split in source.files:
        with_spans = not data.label_columns
        for entry in read_entries(path, source.format, columns, wanted, with_spans, file_split):
            cells = entry.cells
            for column in required:
                if not cells[column]:
                    raise UserError(f"{entry.where}: column '{column}' is empty. Fill it in.")
            case = cells[columns.case] if columns.case else entry.id
            split = _split_of(entry, columns.split) if columns.split else file_split
            yield Report(
                id=entry.id,
                case=case,
                registry=cells[columns.registry]
                if columns.registry
                else source.registry or _ONLY_REGISTRY,
                split=split or deal_split(case, data.split),
                text=entry.text,
                labels=tuple(cells[column] for column in data.label_columns),
                where=entry.where,
                dropped=reason_to_drop(cells, window, entry.where) if window else None,
                spans=entry.spans,
                sentences=entry.sentences,
                changes=entry.changes,
            )
