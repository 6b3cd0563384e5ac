"""From report files to each registry's shards."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from hpctl.config.schema import Config
from hpctl.corpus.census import Census, Exclusion, take_census
from hpctl.corpus.reports import kept_reports
from hpctl.corpus.sources import sources_of
from hpctl.errors import did_you_mean
from hpctl.events import EventLog, say
from hpctl.parallel.group import Group, SharedError
from hpctl.parallel.layout import Layout
from hpctl.problems.base import Problem
from hpctl.shards.reader import verify_shards, write_index
from hpctl.shards.writer import RegistryWriter
from hpctl.storage import (
    FORMAT_VERSIONS,
    file_digest,
    folder_name,
    partial_path,
    publish,
    value_digest,
    write_csv,
)
from hpctl.study.folder import RunFolder


@dataclass(frozen=True)
class Prepared:
    layout: Layout
    census: dict[str, Census]
    digest: str  # of everything that the shards depend on


def _digest(problem: Problem, world: Group) -> str:
    """By the files' content, so that a study can move without being done again."""
    config = problem.config
    sources = sources_of(config.data)

    def own_share() -> list[object]:
        return [
            [
                source.registry,
                source.format,
                source.columns.model_dump(exclude_defaults=True),
                [[file_digest(path), split] for path, split in source.files],
                source.labels
                and [file_digest(source.labels.file), source.labels.format, source.labels.case],
            ]
            for source in sources[world.share(len(sources))]
        ]

    files = [entry for share in world.together(own_share) for entry in share]
    apart = {"reports", "registries", "columns", "labels", "code_lists", "shard_reports"}
    lists = world.from_leader(
        lambda: {task: file_digest(path) for task, path in config.data.code_lists.items()}
    )
    if not config.data.identifiers:  # to say that there are none changes no shard
        apart.add("identifiers")
    settings = config.data.model_dump(mode="json", exclude=apart, exclude_defaults=True)
    return value_digest(
        [
            files,
            lists,
            list(config.data.weak_labels),
            settings,
            problem.TOKENISER,
            FORMAT_VERSIONS["shard"],
        ]
    )


def _census(config: Config, world: Group) -> tuple[dict[str, Census], list[Exclusion]]:
    sources = sources_of(config.data)
    own = sources[world.share(len(sources))]
    found = [
        each
        for share in world.together(lambda: [take_census(source, config.data) for source in own])
        for each in share
    ]
    census = dict(sorted(entry for registries, _ in found for entry in registries.items()))
    return census, [Exclusion(*row) for _, rows in found for row in rows]


def check_names(config: Config, registries: list[str]) -> None:
    order, transfer = config.train.order, config.study.transfer
    named = {
        "train.order": order,
        "study.transfer": [transfer.source, transfer.target] if transfer else [],
    }
    for key, names in named.items():
        for name in names:
            if name not in registries:
                hint = did_you_mean(name, registries)
                raise SharedError(f"{key}: registry '{name}' is empty or not in the data.{hint}")
    for name in registries if order else []:
        if name not in order:
            raise SharedError(f"train.order leaves out registry '{name}'. List every registry.")


def _write_shards(
    problem: Problem, folder: RunFolder, layout: Layout, census: dict[str, Census]
) -> None:
    """Also adds to the census what encoding had to note."""
    building, group, data = partial_path(folder.shards), layout.group, problem.config.data

    def write_own_share() -> dict[str, tuple[dict[str, str], dict[str, int]]]:
        writers = {}
        for name in layout.own:
            shards = math.ceil(sum(census[name]["kept"].values()) / data.shard_reports)
            writers[name] = RegistryWriter(
                building / folder_name(name), problem.encode, shards, group.rank, group.size
            )
        for source in sources_of(data):
            if source.registry is None or source.registry in writers:
                for report in kept_reports(source, data, lambda report: report.registry in writers):
                    writers[report.registry].add(report)
        return {name: (writer.finish(), writer.notes) for name, writer in writers.items()}

    shares = layout.world.together(write_own_share)
    for name in census:
        parts = [share[name] for share in shares if name in share]
        notes = sum((Counter(notes) for _, notes in parts), Counter(census[name]["notes"]))
        census[name]["notes"] = dict(sorted(notes.items()))
        if layout.world.rank == layout.leader_of(name):
            write_index(
                building / folder_name(name),
                {k: v for digests, _ in parts for k, v in digests.items()},
            )


def _describe(name: str, census: Census) -> str:
    kept = ", ".join(f"{count:,} {split}" for split, count in census["kept"].items())
    dropped = "".join(f"; {count:,} dropped ({why})" for why, count in census["dropped"].items())
    notes = "".join(f"\n  {count:,} {note}" for note, count in census["notes"].items())
    return f"{name}: {kept} reports{dropped}{notes}"


def prepare(
    problem: Problem, folder: RunFolder, world: Group, log: EventLog, create: Callable[[], None]
) -> Prepared:
    """``create`` makes the folder, once the reports are known to be readable."""
    config = problem.config
    digest = _digest(problem, world)
    current = world.from_leader(lambda: folder.is_current(folder.shards, digest))
    if current:
        census = cast(
            dict[str, Census], world.from_leader(lambda: folder.details(folder.shards)["census"])
        )
    else:
        census, exclusions = _census(config, world)
    check_names(config, list(census))
    layout = Layout(world, list(census))
    world.from_leader(create)
    if not current:
        world.from_leader(lambda: folder.make_way(folder.shards))
        _write_shards(problem, folder, layout, census)
        world.barrier()
        if _digest(problem, world) != digest:
            raise SharedError("A report file changed while it was being read. Run again.")
        if world.is_leader:
            folder.make_way(folder.rejects)
            write_csv(folder.rejects, Exclusion._fields, exclusions)
            publish(folder.shards)
            folder.stamp(folder.shards, digest, census=census)
            for name, counts in census.items():
                log.record("prepared", _describe(name, counts), registry=name, **counts)
            for (name, outcome), count in Counter(
                (each.registry, each.outcome) for each in exclusions
            ).items():
                if outcome in ("rejected", "labels unused"):
                    say(f"{name or 'all registries'}: {count:,} records, {outcome}")
            if exclusions:
                say(f"Each is listed in {folder.rejects}.")
        world.barrier()

    def verify() -> None:
        for name in layout.own:
            verify_shards(folder.registry_shards(name), layout.group.rank, layout.group.size)

    world.together(verify)
    return Prepared(layout, census, digest)
