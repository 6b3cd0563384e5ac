from collections import Counter

import numpy as np
import pytest

from hpctl.config.load import load_config
from hpctl.corpus.sources import read_reports, sources_of
from hpctl.shards.examples import Examples
from hpctl.shards.reader import RegistryShards, write_index
from hpctl.shards.writer import RegistryWriter
from hpctl.text.tokens import tokenise
from hpctl.text.vocabulary import Vocabulary


@pytest.mark.parametrize("shard_reports, members", [(1000, 1), (30, 3)])
def test_shards_give_back_the_reports_however_they_are_cut(
    config, tmp_path, shard_reports, members
):
    data = load_config(config).data
    reports, digests = list(read_reports(sources_of(data)[0], data)), {}
    for member in range(members):
        writer = RegistryWriter(tmp_path, len(reports), shard_reports, member, members)
        for report in reports:
            writer.add(report)
        digests |= writer.finish()
    write_index(tmp_path, digests)
    shards = RegistryShards("all", tmp_path)

    training = [report for report in reports if report.split == "train"]
    by_case = {(word, report.case) for report in training for word in tokenise(report.text)}
    assert shards.training_cases_per_word() == Counter(word for word, _ in by_case)
    assert shards.training_reports_per_word() == Counter(
        w for r in training for w in set(tokenise(r.text))
    )
    assert sum(len(shard.tokens) for shard in shards.shards) == sum(
        len(tokenise(r.text)) for r in reports
    )

    vocabulary, grades = Vocabulary(word for word, _ in by_case), ["1", "2"]
    examples = Examples(
        [shards], "train", vocabulary, {"site": [], "histology": [], "grade": grades}, 70
    )
    batch = examples.batch(np.arange(len(examples)))
    assert examples.column("ids").tolist() == [report.id for report in training]
    for report, tokens, labels in zip(
        training, np.split(batch.tokens, batch.offsets[1:-1]), batch.labels, strict=True
    ):
        assert [vocabulary.words[token] for token in tokens] == tokenise(report.text)[:70]
        assert labels.tolist() == [-1, -1, {"1": 0, "2": 1}.get(report.labels[2], -1)]
