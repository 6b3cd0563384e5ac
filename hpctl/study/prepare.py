"""From report files to each registry's shards."""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

from hpctl.config.schema import Config
from hpctl.corpus.census import Census, take_census
from hpctl.corpus.sources import read_reports, sources_of
from hpctl.errors import did_you_mean
from hpctl.events import EventLog
from hpctl.parallel.group import Group, SharedError
from hpctl.parallel.layout import Layout
from hpctl.shards.reader import verify_shards, write_index
from hpctl.shards.writer import RegistryWriter
from hpctl.storage import (
    FORMAT_VERSIONS,
    file_digest,
    folder_name,
    partial_path,
    publish,
    value_digest,
)
from hpctl.study.folder import RunFolder
from hpctl.text.tokens import TOKENISER


@dataclass(frozen=True)
class Prepared:
    layout: Layout
    census: dict[str, Census]
    digest: str  # of everything that the shards depend on


def _digest(config: Config, world: Group) -> str:
    """By the files' content, so that a study can move without being done again."""
    sources = sources_of(config.data)

    def own_share() -> list[object]:
        return [
            [
                source.registry,
                source.columns.model_dump(exclude_defaults=True),
                [[file_digest(path), split] for path, split in source.files],
            ]
            for source in sources[world.share(len(sources))]
        ]

    files = [entry for share in world.together(own_share) for entry in share]
    apart = {"reports", "registries", "columns", "shard_reports"}
    settings = config.data.model_dump(mode="json", exclude=apart, exclude_defaults=True)
    return value_digest([files, settings, TOKENISER, FORMAT_VERSIONS["shard"]])


def _census(config: Config, world: Group) -> dict[str, Census]:
    sources = sources_of(config.data)
    own = sources[world.share(len(sources))]
    shares = world.together(lambda: [take_census(source, config.data) for source in own])
    return dict(sorted(entry for share in shares for found in share for entry in found.items()))


def _check_order(order: list[str], registries: list[str]) -> None:
    for name in order:
        if name not in registries:
            raise SharedError(
                f"train.order: registry '{name}' is empty or not in the data."
                f"{did_you_mean(name, registries)}"
            )
    for name in registries if order else []:
        if name not in order:
            raise SharedError(f"train.order leaves out registry '{name}'. List every registry.")


def _write_shards(
    config: Config, folder: RunFolder, layout: Layout, census: dict[str, Census]
) -> None:
    building, group = partial_path(folder.shards), layout.group
    writers = {
        name: RegistryWriter(
            building / folder_name(name),
            sum(census[name]["kept"].values()),
            config.data.shard_reports,
            group.rank,
            group.size,
        )
        for name in layout.own
    }
    for source in sources_of(config.data):
        if source.registry is None or source.registry in writers:
            for report in read_reports(source, config.data):
                if report.registry in writers and not report.dropped:
                    writers[report.registry].add(report)
    for name, writer in writers.items():
        shares = group.gather(writer.finish())
        if group.is_leader:
            write_index(
                building / folder_name(name), {k: v for share in shares for k, v in share.items()}
            )


def _describe(name: str, census: Census) -> str:
    kept = ", ".join(f"{count:,} {split}" for split, count in census["kept"].items())
    dropped = "".join(f"; {count:,} dropped ({why})" for why, count in census["dropped"].items())
    return f"{name}: {kept} reports{dropped}"


def prepare(config: Config, folder: RunFolder, world: Group, log: EventLog) -> Prepared:
    digest = _digest(config, world)
    current = world.from_leader(lambda: folder.is_current(folder.shards, digest))
    if current:
        census = cast(
            dict[str, Census], world.from_leader(lambda: folder.details(folder.shards)["census"])
        )
    else:
        census = _census(config, world)
    _check_order(config.train.order, list(census))
    layout = Layout(world, list(census))
    world.from_leader(folder.create)
    if not current:
        world.from_leader(lambda: folder.make_way(folder.shards))
        _write_shards(config, folder, layout, census)
        world.barrier()
        if _digest(config, world) != digest:
            raise SharedError("A report file changed while it was being read. Run again.")
        if world.is_leader:
            publish(folder.shards)
            folder.stamp(folder.shards, digest, census=census)
            for name, counts in census.items():
                log.record("prepared", _describe(name, counts), registry=name, **counts)
        world.barrier()

    def verify() -> None:
        for name in layout.own:
            verify_shards(folder.registry_shards(name), layout.group.rank, layout.group.size)

    world.together(verify)
    return Prepared(layout, census, digest)
