"""Predicting a file of reports. Ranks take its batches in turn, and the leader writes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from hpctl.config.data import Columns, Format
from hpctl.corpus.entries import Entry, IdCheck, Request, read_entries
from hpctl.corpus.formats import BadRecord, standard_columns
from hpctl.errors import UserError
from hpctl.evaluation.span_predictions import SPAN_COLUMNS
from hpctl.events import say
from hpctl.parallel.group import Group
from hpctl.parallel.layout import Layout
from hpctl.predicting import load_predictor
from hpctl.predicting.answers import Answers
from hpctl.predicting.base import in_batches
from hpctl.predicting.coder import Coder
from hpctl.predicting.output import table_writer
from hpctl.predicting.span_finder import SpanFinder
from hpctl.storage import owner_only, write_csv
from hpctl.training.devices import choose_device
from hpctl.variables import VARIABLES

Rows = list[list[Any]]
_REGISTRY = "registry"


@dataclass(frozen=True)
class Options:
    columns: Columns = field(default_factory=Columns)
    format: Format | None = None
    rejects: Path | None = None
    device: str = "auto"
    registry: str | None = None
    top_k: int = 1
    phrases: bool = False
    by_case: bool = False
    combinations: Path | None = None
    values: bool = False


class _Input:
    """Every rank reads all of it, so all of them meet a bad record at the same point."""

    def __init__(self, world: Group, path: Path, options: Options, exact_text: bool) -> None:
        self._world, self._path, self._options = world, path, options
        self._request = Request(options.columns, optional=[_REGISTRY], exact_text=exact_text)
        self.rejects: list[BadRecord] = []
        self.reports = 0

    def _entries(self) -> Iterator[Entry]:
        ids = IdCheck(self._options.columns)
        for entry in read_entries(self._path, self._options.format, self._request):
            fault = entry if isinstance(entry, BadRecord) else ids.fault(entry)
            if fault and not self._options.rejects:
                raise UserError(
                    f"{fault.where}: {fault.why} To list such records and go on, "
                    "add --rejects FILE."
                )
            if fault:
                self.rejects.append(fault)
            elif isinstance(entry, Entry):
                self.reports += 1
                yield entry

    def rounds(self) -> Iterator[list[Entry]]:
        """This rank's batch in each round; an empty one if the last round has none for it."""
        batches, world = in_batches(self._entries()), self._world

        def read_round() -> list[list[Entry]]:
            return [
                batch if rank == world.rank else []
                for rank, batch in enumerate(islice(batches, world.size))
            ]

        while dealt := world.each(read_round):
            yield [entry for batch in dealt for entry in batch]

    def rows(self, answer: Callable[[list[Entry]], Rows]) -> Iterator[Rows]:
        """Each batch's rows, in the file's order."""
        for own in self.rounds():
            rows = answer(own) if own else []
            yield from self._world.gather(rows) if self._world.size > 1 else [rows]


def _registry_of(entry: Entry, options: Options) -> str:
    return options.registry or entry.cells.get(_REGISTRY, "")


def _code(
    coder: Coder, source: _Input, world: Group, options: Options
) -> tuple[list[str], Iterator[Rows]]:
    asked = coder.ask(options.top_k, options.phrases, options.combinations, options.registry)

    def by_report(entries: list[Entry]) -> Rows:
        answers = coder.read([entry.text for entry in entries], asked)
        rows = coder.rows(
            answers, asked, "report", [_registry_of(entry, options) for entry in entries]
        )
        return [[entry.id, *row] for entry, row in zip(entries, rows, strict=True)]

    def by_case() -> Iterator[Rows]:
        parts = []
        keys: list[tuple[str, str]] = []
        for own in source.rounds():
            parts.append(coder.read([entry.text for entry in own], asked).gathered(world))
            shares = world.gather([[entry.cells.get(_REGISTRY, ""), entry.case] for entry in own])
            keys += [(registry, case) for share in shares for registry, case in share]
        if parts:
            cases, answers, _ = coder.by_case(Answers.joined(parts), keys, asked)
            rows = coder.rows(
                answers, asked, "case", [options.registry or registry for registry, _ in cases]
            )
            yield from in_batches([case, *row] for (_, case), row in zip(cases, rows, strict=True))

    return ["id", *coder.columns(asked)], by_case() if options.by_case else source.rows(by_report)


def _tag(finder: SpanFinder, source: _Input, options: Options) -> tuple[list[str], Iterator[Rows]]:
    def answer(entries: list[Entry]) -> Rows:
        found = finder.rows(
            [entry.text for entry in entries],
            [entry.sentences for entry in entries],
            options.values,
        )
        pairs = zip(entries, found, strict=True)
        if options.values:
            return [[entry.id, *(values[name] for name in VARIABLES)] for entry, values in pairs]
        return [
            [entry.id, _registry_of(entry, options), *span.values()]
            for entry, spans in pairs
            for span in spans
        ]

    return ["id", *VARIABLES] if options.values else SPAN_COLUMNS, source.rows(answer)


def _check(predictor: Coder | SpanFinder, path: Path, out: Path, options: Options) -> None:
    coding = {
        "--top-k": options.top_k > 1,
        "--phrases": options.phrases,
        "--by-case": options.by_case,
        "--combinations": options.combinations,
    }
    others = {"--values": options.values} if isinstance(predictor, Coder) else coding
    for flag in (flag for flag, given in others.items() if given):
        raise UserError(f"{flag} is for the other kind of model. Leave it out.")
    if options.by_case and not (
        options.columns.case or "case" in standard_columns(path, options.format)
    ):
        raise UserError("--by-case needs the column that identifies a case. Add --case-column.")
    files = [each.resolve() for each in (path, out, options.rejects, options.combinations) if each]
    if len(set(files)) < len(files):
        raise UserError("--out and --rejects must be files of their own, and none of the inputs.")
    if out.suffix.lower() in (".gz", ".tsv", ".json", ".jsonl", ".parquet", ".xls", ".xml", ".zip"):
        raise UserError(f"--out {out}: predictions are written as .csv or .xlsx.")
    if out.is_dir():
        raise UserError(f"--out {out} is a folder. Name a file.")


def predict_file(world: Group, bundle: Path, path: Path, out: Path, options: Options) -> None:
    layout = Layout(world, [""])

    def begin() -> tuple[Coder | SpanFinder, _Input, list[str], Iterator[Rows]]:
        predictor = load_predictor(
            bundle, choose_device(options.device, layout.node_rank), layout.threads(True)
        )
        _check(predictor, path, out, options)
        source = _Input(world, path, options, exact_text=isinstance(predictor, SpanFinder))
        table = (
            _code(predictor, source, world, options)
            if isinstance(predictor, Coder)
            else _tag(predictor, source, options)
        )
        return predictor, source, *table

    predictor, source, header, batches = world.each(begin)
    with owner_only(), ExitStack() as stack:
        write = world.each(
            lambda: stack.enter_context(table_writer(out, header)) if world.is_leader else None
        )
        for rows in batches:
            if write:
                write(rows)
        if world.is_leader and options.rejects:
            write_csv(
                options.rejects,
                ["position", "why"],
                ([each.where, each.why] for each in source.rejects),
            )
    if world.is_leader:
        for line in (
            predictor.promises("case" if options.by_case else "report")
            if isinstance(predictor, Coder)
            else []
        ):
            say(line)
        rejected = (
            f"; {len(source.rejects):,} records rejected, in {options.rejects}"
            if options.rejects
            else ""
        )
        say(f"Wrote {out}, from {source.reports:,} reports{rejected}.")
