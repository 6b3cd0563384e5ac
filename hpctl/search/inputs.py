"""A trial's shards and features. Any that are new are made once, by the first ranks to ask."""

from __future__ import annotations

from functools import partial

from hpctl.config.schema import Config
from hpctl.data.shards.prepared import Corpus
from hpctl.federation.workers import Workers
from hpctl.parallel.group import SharedError, wait_until
from hpctl.storage import value_digest
from hpctl.study.claim import Claim, Taken
from hpctl.study.features import cache_features
from hpctl.study.folder import RunFolder
from hpctl.study.opening import check_model
from hpctl.study.plan import Plan, digest_files
from hpctl.study.prepare import prepare, with_names_of


def _keys(config: Config) -> tuple[str, str]:
    """A digest of the settings of its shards, and one of those of its features."""
    encoder = config.spec.encoder(config.model, None)
    shards = [config.data.model_dump(mode="json"), encoder.tokeniser]
    frozen = config.model.model_dump(mode="json", include=encoder.FROZEN_KEYS)
    return value_digest(shards)[:12], value_digest(frozen)[:12]


class TrialInputs:
    def __init__(self, base: Config, corpus: Corpus, workers: Workers, job: str) -> None:
        """``workers`` are the ranks that share trials, and ``job`` is this job's alone."""
        self._workers, self._job = workers, job
        self._run = RunFolder(base.output)
        self._own = _keys(base)
        self._copies = corpus.copies
        self._corpora = {self._own[0]: corpus}
        self._ready = {self._own}

    def _may_go_on(self, inputs: RunFolder, features: str, claim: Claim) -> bool:
        """Whether other ranks of this job have made the inputs, or these may now."""
        if inputs.noted(features) == self._job:
            return True
        try:
            inputs.create()
            claim.take()
        except Taken:
            return False
        return True

    def plan(self, config: Config) -> tuple[Plan, Corpus]:
        workers, ranks = self._workers, self._workers.world
        registries = workers.layout.registries
        config = with_names_of(registries, config)
        ranks.each(lambda: check_model(config))
        data, features = ranks.each(lambda: _keys(config))
        inputs = RunFolder(self._run.search / "inputs" / data)
        folder = RunFolder(self._run.root if data == self._own[0] else inputs.root)
        if features != self._own[1]:
            folder.features = folder.root / f"features-{features}"
        claim = Claim(inputs.claims)
        is_new = (data, features) not in self._ready
        try:
            if is_new:
                has_turn = partial(self._may_go_on, inputs, features, claim)
                ranks.from_leader(lambda: wait_until(has_turn, longest_sleep_s=1))
            if data not in self._corpora:
                corpus, _ = prepare(config, folder, ranks, workers.log, self._copies, folder.create)
                if corpus.registries != registries:
                    raise SharedError("its data has other registries than the config's.")
                self._corpora[data] = corpus
            corpus = self._corpora[data]
            files = ranks.from_leader(lambda: digest_files(config))
            plan = Plan.of(config, corpus, folder.features, files)
            if is_new:
                cache_features(plan, corpus, workers, folder)
                ranks.from_leader(
                    lambda: inputs.note(features, self._job) if claim.is_held else None
                )
        finally:
            claim.release()
        self._ready.add((data, features))
        return plan, corpus
