"""From the config's files to a stream of reports."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hpctl.config.schema import Columns, Data
from hpctl.corpus.dates import reason_to_drop
from hpctl.corpus.splits import SPLIT_SPELLINGS, SPLITS, deal_split
from hpctl.corpus.table import read_table
from hpctl.errors import UserError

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


@dataclass(frozen=True)
class Source:
    """Files within which ids are unique: the one table, or the files of one registry."""

    registry: str | None  # None for the one table
    files: tuple[tuple[Path, str | None], ...]  # each with its split, if it holds just one
    columns: Columns


def sources_of(data: Data) -> list[Source]:
    if data.reports:
        return [Source(None, ((data.reports, None),), data.columns)]
    sources = []
    for registry, files in sorted(data.registries.items()):
        own = files.columns.model_dump(exclude_unset=True) if files.columns else {}
        columns = data.columns.model_copy(update={**own, "registry": None})
        if files.reports:
            sources.append(Source(registry, ((files.reports, None),), columns))
        else:
            paths = tuple(
                (getattr(files, split), split) for split in SPLITS if getattr(files, split)
            )
            sources.append(Source(registry, paths, columns.model_copy(update={"split": None})))
    return sources


def read_reports(source: Source, data: Data) -> Iterator[Report]:
    columns, window = source.columns, data.date_window
    required = [
        name for name in (columns.id, columns.case, columns.registry, columns.split) if name
    ]
    dates = [window.diagnosis, *window.procedures] if window else []
    for path, file_split in source.files:
        for line, cells in read_table(path, [*required, columns.text, *data.tasks, *dates]):
            where = f"{path}, line {line}"
            for column in required:
                if not cells[column]:
                    raise UserError(f"{where}: column '{column}' is empty. Fill it in.")
            case = cells[columns.case or columns.id]
            if columns.split:
                split = SPLIT_SPELLINGS.get(cells[columns.split].casefold())
                if not split:
                    raise UserError(
                        f"{where}: column '{columns.split}' must be train, val or test."
                    )
            else:
                split = file_split or deal_split(case, data.split)
            yield Report(
                id=cells[columns.id],
                case=case,
                registry=cells[columns.registry]
                if columns.registry
                else source.registry or _ONLY_REGISTRY,
                split=split,
                text=cells[columns.text],
                labels=tuple(cells[task] for task in data.tasks),
                where=where,
                dropped=reason_to_drop(cells, window, where) if window else None,
            )
