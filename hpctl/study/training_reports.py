"""Whether given reports are among those that a bundle trained on, by the shards of its run.

A bundle holds no trace of any report, so only one that is still in its run's folder can be checked.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from hpctl.data.corpus.splits import SPLITS
from hpctl.data.shards.batch import Batch
from hpctl.data.shards.examples import Reports
from hpctl.data.shards.reader import RegistryShards
from hpctl.inference.coder import Coder
from hpctl.inference.sample import Sample
from hpctl.models.bundle import weights_digest
from hpctl.parallel.group import Group
from hpctl.study.folder import RunFolder
from hpctl.training.loop import scoring_batches

# Blanking an identifier moves the point at which a long report is cut, so its end cannot count.
_FIRST_WORDS = 500


class Overlap(NamedTuple):
    """How many of the given reports match a training report."""

    same_report: int  # in its id and its words
    same_words: int  # in words that no other case of the study has
    same_case: int  # in its case, which another file may number otherwise


def _shards_of(bundle: Path, coder: Coder) -> list[RegistryShards]:
    """Those of the bundle's registries that its run still holds as they were in training."""
    for folder in map(RunFolder, bundle.resolve().parents[1:3]):
        digest = folder.noted(weights_digest(bundle))
        if digest and folder.is_current(folder.shards, digest):
            paths = map(folder.registry_shards, coder.terms.spellings)
            return [RegistryShards.open(path) for path in paths if path.is_dir()]
    return []


def _wordings(batch: Batch, coder: Coder) -> Iterator[bytes]:
    """A hash of each report's known words, which blanking a name or a number seldom changes."""
    for first, last in pairwise(batch.offsets.tolist()):
        tokens = batch.tokens[first:last]
        words = tokens[coder.is_word[tokens]][:_FIRST_WORDS]
        yield hashlib.blake2b(words.astype("<i8").tobytes(), digest_size=12).digest()


def _stored(shards: RegistryShards, split: str, coder: Coder) -> Iterator[tuple[str, str, bytes]]:
    """Each report's id, case and wording."""
    reports = Reports([shards], split)
    examples = coder.encoder.examples(coder.terms, reports)
    batches = map(examples.batch, scoring_batches(examples, Group()))
    wordings = (each for batch in batches for each in _wordings(batch, coder))
    return zip(reports.column("ids"), reports.column("cases"), wordings, strict=True)


def training_overlap(bundle: Path, sample: Sample) -> Overlap | None:
    """None if the bundle's training reports are not at hand."""
    registries = _shards_of(bundle, sample.coder)
    if not registries:
        return None
    trained: set[tuple[str, bytes]] = set()
    trained_cases: set[str] = set()
    owners: dict[bytes, set[tuple[str, str]]] = defaultdict(set)
    for shards in registries:
        for split in SPLITS:
            for id_, case, wording in _stored(shards, split, sample.coder):
                owners[wording].add((split, case))
                if split == "train":
                    trained.add((id_, wording))
                    trained_cases.add(case)
    own_words = {wording for _, wording in trained if len(owners[wording]) == 1}
    given = [each for _, batch in sample.batches() for each in _wordings(batch, sample.coder)]
    return Overlap(
        sum(report in trained for report in zip(sample.ids, given, strict=True)),
        sum(wording in own_words for wording in given),
        sum(case in trained_cases for _, case in sample.cases),
    )
