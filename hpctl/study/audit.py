"""Gathering, at a registry, the evidence that the audit's checks need."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hpctl.config.load import load_config
from hpctl.corpus.identifiers import folded
from hpctl.corpus.reports import identifiers_by_case
from hpctl.corpus.sources import sources_of
from hpctl.errors import UserError, did_you_mean
from hpctl.events import say
from hpctl.models.base import Model
from hpctl.models.bundle import MANIFEST, load_bundle, read_manifest, weights_digest
from hpctl.parallel.group import Group
from hpctl.privacy import lists
from hpctl.privacy.findings import Audit, Finding
from hpctl.privacy.membership import case_losses, check_membership
from hpctl.report.page import write_audit_page
from hpctl.shards.examples import Reports
from hpctl.storage import file_digest, folder_name, value_digest
from hpctl.study.agreement import words_in
from hpctl.study.context import Context, open_context
from hpctl.study.features import cache_features
from hpctl.text.public import admitted_by_rule, listed_words


class Auditor:
    def __init__(self, context: Context, registry: str) -> None:
        self._context, self._config, self._registry = context, context.config, registry
        self._shards = context.shards_of(registry)
        self._word_cases = self._shards.per_word("cases")

    @cached_property
    def _identifiers(self) -> set[str] | None:
        """Read anew from the registry's files, since no run stores them. None if unknown."""
        data = self._config.data
        (source,) = (each for each in sources_of(data) if each.registry in (None, self._registry))
        cases = identifiers_by_case(source, data).items()
        found = {
            word for (registry, _), words in cases if registry == self._registry for word in words
        }
        return found if found or data.identifiers == [] else None

    def words(self, words: Sequence[str], from_elsewhere: Collection[str]) -> list[Finding]:
        """``from_elsewhere`` are words that are known not to be there by this registry's doing."""
        settings, identifiers = self._config.vocabulary, self._identifiers
        listed = (
            set(words).intersection(listed_words(settings.public)) if settings.public else set()
        )
        allowed = words_in(settings.allow)
        public = {
            word for word in words if word in listed or word in allowed or admitted_by_rule(word)
        }
        # The shards are masked, so these cases are those of other patients.
        explained = {
            word
            for word in public
            if self._word_cases[word] >= settings.min_cases or word in from_elsewhere
        }
        names = (
            set().union(*map(words_in, self._config.audit.names))
            if self._config.audit.names
            else None
        )
        showable = {
            word for word in public if identifiers is not None and folded(word) not in identifiers
        }
        return [
            lists.check_provenance(words, listed, allowed, words_in(settings.deny)),
            lists.check_identifiers(words, identifiers, explained),
            lists.check_names(words, names, showable),
        ]

    def labels(self, offered: Mapping[str, Collection[str]], private: bool) -> Finding:
        if private:
            return Finding(
                "labels", "pass", "The labels come from public code lists, and not from any case."
            )
        least = self._config.audit.min_label_cases or self._config.vocabulary.min_cases
        return lists.check_labels(offered, self._context.problem.label_cases(self._shards), least)

    def changed_rows(self, model: Model, before: Model, private: bool) -> Finding:
        words, earlier = (
            model.terms.vocabulary.words,
            {word: row for row, word in enumerate(before.terms.vocabulary.words)},
        )
        rows, old = model.word_rows().cpu().numpy(), before.word_rows().cpu().numpy()
        if rows.shape[1] != old.shape[1]:
            raise UserError(
                "The earlier model has other sizes than this one, so it cannot be what this "
                "came from."
            )
        changed = [
            word
            for row, word in enumerate(words)
            if row and (word not in earlier or (rows[row] != old[earlier[word]]).any())
        ]
        if private and len(changed) == len(words) - 1:
            return Finding(
                "changed rows",
                "pass",
                f"Noise changed all {len(changed):,} rows, so none stands out.",
            )
        return lists.check_changed_rows(
            words[1:], changed, self._word_cases, self._config.vocabulary.min_cases
        )

    def membership(self, model: Model) -> Finding:
        model.use_threads(self._context.threads(all_at_work=False))
        members, *others = (
            case_losses(
                model, self._context.problem.examples(model, Reports([self._shards], split))
            )
            for split in ("train", "val", "test")
        )
        return check_membership(members, np.concatenate(others), self._config.audit)


def _rows_by_manifest(by_rule: bool, least: int) -> Finding:
    cure = "To measure it, give the model that came here with --before."
    if by_rule:
        found = (
            "Its manifest says that no registry trained on its rare words, or that noise "
            "hides them."
        )
        return Finding("changed rows", "review", found, cure)
    found = f"Nothing shows that it was kept from words in fewer than {least} local cases."
    return Finding("changed rows", "fail", found, cure)


def _on_its_own_reports(context: Context, bundle: Path, membership: Finding) -> Finding:
    """The attack means nothing unless the config's training cases are those of the model."""
    reports = context.folder.noted(weights_digest(bundle))
    if reports == context.prepared.digest or membership.status == "fail":
        return membership
    if reports:
        found = "The config's reports or splits are not those that it was trained on."
        return Finding(membership.check, "fail", found, "Audit it with the config that trained it.")
    cure = (
        f"It was not trained in {context.folder.root}, so check that these are its reports "
        "and splits."
    )
    return replace(membership, status="review", cure=cure)


def _audit_at(context: Context, registry: str, bundle: Path, before: Model | None) -> list[Finding]:
    manifest, model, config = read_manifest(bundle), load_bundle(bundle), context.config
    training, words = manifest["training"], model.terms.vocabulary.words[1:]
    cases = context.problem.label_cases(context.shards_of(registry))
    if list(model.terms.labels) != list(cases):
        raise UserError(
            f"{bundle} is for another model or other tasks. Give the config that trained it."
        )
    private, least = bool(training["privacy"]), config.vocabulary.min_cases
    # Other registries offered words and changed rows too. Only the rule that all kept says how.
    by_rule = not training["fine_tuned"] and (private or (training["min_cases"] or 0) >= least)
    masked = training["masked"] == sorted(config.data.identifiers or [])
    elsewhere = words if by_rule and (masked or training["vocabulary"] == "fixed") else []
    if before and training["fine_tuned"]:
        elsewhere = before.terms.vocabulary.words
    offered = {
        task: [label for label in labels if cases[task][label] >= training["min_label_cases"]]
        for task, labels in model.terms.labels.items()
    }
    auditor = Auditor(context, registry)
    return [
        lists.check_marking(manifest["holds_patient_data"]),
        *auditor.words(words, set(elsewhere)),
        auditor.changed_rows(model, before, private)
        if before
        else _rows_by_manifest(by_rule or not words, least),
        auditor.labels(offered, private),
        _on_its_own_reports(context, bundle, auditor.membership(model)),
    ]


def _subject(bundle: Path) -> str:
    return f"{bundle}, whose weights have SHA-256 {weights_digest(bundle)}"


def audit_digest(context: Context, arm: str) -> str:
    """Of all that decides the findings on an arm's shared model."""
    config, bundle = context.config, context.folder.model(arm)
    files = [bundle / MANIFEST, *config.audit.names]
    return value_digest(
        [
            context.model_digest(arm),
            [path.exists() and file_digest(path) for path in files],
            config.audit.model_dump(mode="json", exclude={"names"}),
            [config.data.identifiers, config.vocabulary.min_cases, context.list_digests],
        ]
    )


def audit_arm(context: Context, arm: str) -> dict[str, list[Finding]]:
    """Each registry audits the arm's shared model at home. One that cannot gives no findings."""
    folder, world, layout = context.folder, context.world, context.layout
    bundle, page = folder.model(arm), folder.root / "audits" / f"{folder_name(arm)}.html"
    digest = world.from_leader(lambda: audit_digest(context, arm))

    def attempt(registry: str) -> list[dict[str, Any]]:
        try:
            return [asdict(each) for each in _audit_at(context, registry, bundle, None)]
        except Exception as error:  # whatever it is, it must not cost a finished study its report
            why = error if isinstance(error, UserError) else type(error).__name__
            say(f"{arm} could not be audited at {registry}: {why}")
            return []

    stored = world.from_leader(
        lambda: folder.details(page)["findings"] if folder.is_current(page, digest) else None
    )
    if stored:
        found = stored
    else:
        if world.is_leader:
            say(f"{arm}: auditing it at each registry, for the report")
        own = layout.own if layout.group.is_leader else []
        shares = world.gather({name: attempt(name) for name in own})
        found = dict(sorted(entry for share in shares for entry in share.items()))
    findings = {name: [Finding(**each) for each in told] for name, told in found.items()}

    def keep() -> None:
        write_audit_page(page, Audit(_subject(bundle), findings))
        folder.stamp(page, digest, findings=found)

    if not stored:
        world.from_leader(keep if all(found.values()) else lambda: page.unlink(missing_ok=True))
    return findings


def audit_bundle(
    bundle: Path,
    config: Path,
    overrides: Mapping[str, object],
    registry: str | None,
    before: Path | None,
    out: Path | None,
) -> tuple[Audit, Path]:
    """Audit for one registry of the config, or for each. Returns the findings and their page."""
    subject = _subject(bundle)
    with open_context(load_config(config, overrides), Group()) as context:
        registries = context.layout.registries
        if registry and registry not in registries:
            raise UserError(
                f"--registry: '{registry}' is not in the data.{did_you_mean(registry, registries)}"
            )
        cache_features(context)
        earlier = load_bundle(before) if before else None
        audit = Audit(
            subject,
            {
                name: _audit_at(context, name, bundle, earlier)
                for name in ([registry] if registry else registries)
            },
        )
        page = (
            out
            or context.folder.root
            / "audits"
            / f"{bundle.resolve().name}-{weights_digest(bundle)[:8]}.html"
        )
        write_audit_page(page, audit)
    return audit, page
