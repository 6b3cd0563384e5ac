"""A report's labels: from its own cells, derived from others, or joined from a second file."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from hpctl.config.data import Columns, Data, LabelFile
from hpctl.corpus.codes import behavior_of, canonical_label, read_code_list, site_of, spelling
from hpctl.corpus.formats import BadRecord, read_records, standard_columns
from hpctl.corpus.table import column_key
from hpctl.errors import UserError

_Key = tuple[str, str]  # the registry, if the file has one, and the case

NO_LABELS, LABELS_DISAGREE = "no labels for its case", "its case has label records that disagree"


@lru_cache(maxsize=1 << 16)
def _spelt(task: str, cell: str, derived: bool) -> str:
    site = derived and column_key(task) == "site" and site_of(cell)
    return site or spelling(task, cell)


class LabelColumns:
    """Turns cells into a label for each of ``data.label_columns``, as the registry spells it."""

    def __init__(self, data: Data) -> None:
        self._data = data
        self._lists = {task: read_code_list(path, task) for task, path in data.code_lists.items()}
        # A histology such as 8140/3 also gives the behavior, so that column need not be there.
        keys = {column_key(task): task for task in data.tasks}
        self._histology = keys.get("histology")
        self._behavior = (
            (keys.get("behavior") or keys.get("behaviour")) if self._histology else None
        )
        self.optional = (
            [self._behavior] if self._behavior and self._behavior not in data.derive else []
        )
        self.required = [
            data.derive.get(name, name) for name in data.label_columns if name not in self.optional
        ]

    def labels(self, cells: Mapping[str, str]) -> tuple[tuple[str, ...], list[str]]:
        """The labels, and the tasks whose label is off their code list, and so unknown."""
        derive = self._data.derive
        if not self._data.tasks:
            return tuple(cells[column] for column in self.required), []
        labels = {
            task: _spelt(task, cells.get(derive.get(task, task), ""), task in derive)
            for task in self._data.tasks
        }
        if self._behavior and self._histology and not labels[self._behavior]:
            labels[self._behavior] = behavior_of(
                cells[derive.get(self._histology, self._histology)]
            )
        invalid = [
            task
            for task, codes in self._lists.items()
            if labels[task] and canonical_label(task, labels[task]) not in codes
        ]
        return tuple("" if task in invalid else label for task, label in labels.items()), invalid

    def codes(self, cells: Mapping[str, str]) -> list[str]:
        return list(map(canonical_label, self._data.label_columns, self.labels(cells)[0]))

    def check_apart_from(self, private: Iterable[str | None]) -> None:
        keys = set(map(column_key, filter(None, private)))
        for column in (*self.required, *self.optional) if self._data.tasks else ():
            if column_key(column) in keys:
                raise UserError(
                    f"data.tasks: column '{column}' cannot be a task: labels leave the registry."
                )


class CaseLabels:
    """The cells of a label file by registry and case. It is an index, and is held in memory."""

    def __init__(
        self, file: LabelFile, columns: Columns, labels: LabelColumns, optional: Sequence[str]
    ) -> None:
        self._file, self._labels, self._registry = file, labels, columns.registry
        self._optional = [*labels.optional, *optional, *filter(None, [columns.registry])]
        self._case = (
            file.case or columns.case or standard_columns(file.file, file.format).get("case", "")
        )
        if not self._case:
            raise UserError(f"Name the column of {file.file} that holds the case, in labels.case.")
        self._cells: dict[_Key, dict[str, str] | None] = {}
        self._unused: dict[_Key, str] = {}
        self._claimed: dict[str, str] = {}

    def load(self) -> Iterator[BadRecord]:
        file, columns = self._file, [self._case, *self._labels.required]
        for record in read_records(file.file, columns, optional=self._optional, format=file.format):
            if isinstance(record, BadRecord):
                yield record
            elif not record.cells[self._case]:
                yield BadRecord(record.where, f"column '{self._case}' is empty. Fill it in.")
            else:
                cells = {name: sys.intern(cell) for name, cell in record.cells.items()}
                key = cells.get(self._registry or "", ""), cells[self._case]
                first = self._cells.setdefault(key, cells)
                self._unused.setdefault(key, record.where)
                if (
                    first is not cells
                    and first
                    and self._labels.codes(first) != self._labels.codes(cells)
                ):
                    self._cells[key] = None

    def cells_of(self, registry: str, case: str, where: str) -> Mapping[str, str] | str:
        """The case's cells, or why it has none."""
        key = (registry, case) if (registry, case) in self._cells else ("", case)
        if key not in self._cells:
            return NO_LABELS
        if not key[0] and self._claimed.setdefault(case, registry) != registry:
            raise UserError(
                f"{where}: two registries have a case of this name, and {self._file.file} does not "
                f"say whose labels it holds. Add column '{self._registry}' to it."
            )
        self._unused.pop(key, None)
        return self._cells[key] or LABELS_DISAGREE

    def unused(self) -> list[str]:
        """Where the cases are that no report has asked for."""
        return list(self._unused.values())
