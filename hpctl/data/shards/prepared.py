"""A study's reports once they are in shards."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from hpctl.data.corpus.census import Census
from hpctl.data.shards.local_copies import LocalCopies
from hpctl.data.shards.reader import RegistryShards
from hpctl.storage import folder_name


@dataclass(frozen=True)
class Corpus:
    folder: Path
    census: dict[str, Census]  # by registry, in alphabetical order
    digest: str  # of everything that the shards depend on
    copies: LocalCopies

    @property
    def registries(self) -> list[str]:
        return list(self.census)

    def shards(self, registry: str) -> RegistryShards:
        own = self.folder / folder_name(registry)
        return RegistryShards.open(self.copies.copy_of(own, self.digest))
