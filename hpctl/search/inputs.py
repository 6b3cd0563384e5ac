"""A trial's shards and features. Any that are new are made once, by the first team to ask."""

from __future__ import annotations

import secrets
from dataclasses import replace
from functools import partial

from hpctl.config.schema import Config
from hpctl.parallel.group import SharedError, wait_until
from hpctl.parallel.layout import Layout
from hpctl.problems import problem_for
from hpctl.storage import value_digest
from hpctl.study.claim import Claim, Taken
from hpctl.study.context import Context
from hpctl.study.features import cache_features
from hpctl.study.folder import RunFolder
from hpctl.study.prepare import check_names, prepare

_FROZEN = {"word_vectors", "max_word_vectors", "encoder"}


def _keys(config: Config) -> tuple[str, str]:
    """Of its shards, and of its features."""
    data, frozen = (
        config.data.model_dump(mode="json"),
        config.model.model_dump(mode="json", include=_FROZEN),
    )
    return value_digest(data)[:12], value_digest(frozen)[:12]


class Inputs:
    def __init__(self, base: Context, layout: Layout) -> None:
        """On every rank of the job, each with its team's layout."""
        self._base, self._layout, self._own = base, layout, _keys(base.config)
        self._prepared = {self._own[0]: replace(base.prepared, layout=layout)}
        self._ready = {self._own}
        self._job = base.world.from_leader(secrets.token_hex)

    def _may_go_on(self, inputs: RunFolder, features: str, claim: Claim) -> bool:
        """Once another team of this job has made them, or this one is the one to."""
        if inputs.noted(features) == self._job:
            return True
        try:
            inputs.create()
            claim.take()
        except Taken:
            return False
        return True

    def context(self, config: Config) -> Context:
        base, ranks, (data, features) = self._base, self._layout.world, _keys(config)
        # The node's devices and cores are dealt among all ranks of the job, not within a team.
        own = {"device": str(base.device), "threads": base.threads(all_at_work=True)}
        config = config.model_copy(update={"train": config.train.model_copy(update=own)})
        check_names(config, self._layout.registries)
        inputs = RunFolder(base.folder.search / "inputs" / data)
        folder = RunFolder(base.folder.root if data == self._own[0] else inputs.root)
        if features != self._own[1]:
            folder.features = folder.root / f"features-{features}"
        problem, claim = problem_for(config, folder.features), Claim(inputs.claims)
        is_new, turn = (
            (data, features) not in self._ready,
            partial(self._may_go_on, inputs, features, claim),
        )
        try:
            ranks.from_leader(lambda: is_new and wait_until(turn, longest_sleep_s=1))
            if data not in self._prepared:
                found = prepare(problem, folder, ranks, base.log, folder.create)
                if found.layout.registries != self._layout.registries:
                    raise SharedError("its data has other registries than the config's.")
                self._prepared[data] = replace(found, layout=self._layout)
            context = Context(
                problem, folder, base.log, self._prepared[data], base.watch, base.stage
            )
            if is_new:
                cache_features(context)
                ranks.from_leader(
                    lambda: inputs.note(features, self._job) if claim.is_held else None
                )
        finally:
            claim.release()
        self._ready.add((data, features))
        return context
