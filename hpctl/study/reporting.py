"""Showing a study's results: tables on the terminal, and the report."""

from __future__ import annotations

from hpctl.evaluation.results import read_differences, read_results
from hpctl.parallel.group import SharedError
from hpctl.report.evidence import Evidence, headline_arm
from hpctl.report.page import FIGURES, TABLES, files_beside, write_page
from hpctl.report.sections import study_page
from hpctl.report.tables import study_tables
from hpctl.report.terminal import print_tables
from hpctl.storage import file_digest, value_digest
from hpctl.study.audit import audit_arm, audit_digest
from hpctl.study.context import Context
from hpctl.study.evaluate import results_digest
from hpctl.study.evidence import (
    gather_holdings,
    main_routes,
    read_evidence,
    read_rows,
)
from hpctl.study.folder import RunFolder
from hpctl.version import __version__


def _main_arms(context: Context) -> list[str]:
    return [arm for arm, route in main_routes(context).items() if not route.tested_at]


def _print_results(context: Context, note: str) -> None:
    folder, digest = context.folder, results_digest(context)
    if not all(folder.is_current(path, digest) for path in (folder.results, folder.differences)):
        raise SharedError(
            f"{folder.results} is not there for this config. Run `hpctl evaluate` first."
        )
    results, differences = read_results(folder.results), read_differences(folder.differences)
    spread = read_rows(folder.spread)
    print_tables(study_tables(context.config, _main_arms(context), results, differences, spread))
    print(f"\n{note}".rstrip(), f"Results: {folder.results}", sep="\n", flush=True)


def _saved(folder: RunFolder) -> list[str]:
    """The figures and tables of the last report. Other files in their folders are the user's."""
    tables = folder.root / TABLES
    return folder.details(tables)["files"] if folder.has_stamp(tables) else []


def _remove_saved(folder: RunFolder) -> None:
    for name in _saved(folder):
        (folder.root / name).unlink(missing_ok=True)
    figures = folder.root / FIGURES
    if figures.is_dir() and not any(figures.iterdir()):
        figures.rmdir()


def _write(folder: RunFolder, evidence: Evidence, digest: str) -> None:
    page = study_page(evidence)
    folder.page.unlink(missing_ok=True)
    _remove_saved(folder)
    # Listed before they are written, so that an interrupted report leaves none unlisted.
    files = [path.relative_to(folder.root).as_posix() for path in files_beside(folder.page, page)]
    folder.stamp(folder.root / TABLES, digest, files=files)
    write_page(folder.page, page)
    # An audit that broke off is tried again next time.
    folder.stamp(folder.page, digest if all(evidence.audit.values()) else "")


def _report(context: Context, note: str) -> None:
    folder, world, arm = context.folder, context.world, headline_arm(_main_arms(context))
    if context.config.report.brief or (arm and not context.routes[arm].shared_model):
        arm = None

    def inputs() -> str:
        history = [folder.trace, folder.validation, folder.times, folder.utilisation]
        files = [folder.results, folder.record, *history]
        return value_digest(
            [
                __version__,
                context.config.model_dump(mode="json"),
                results_digest(context),
                [path.exists() and file_digest(path) for path in files],
                arm and audit_digest(context, arm),
            ]
        )

    digest = world.from_leader(inputs)
    if world.from_leader(
        lambda: (
            folder.is_current(folder.page, digest)
            and all((folder.root / name).exists() for name in _saved(folder))
        )
    ):
        return
    holdings, audit = gather_holdings(context), audit_arm(context, arm) if arm else {}
    world.from_leader(lambda: _write(folder, read_evidence(context, note, holdings, audit), digest))


def show_results(context: Context, with_page: bool) -> None:
    folder, world = context.folder, context.world
    note = f"{context.config.study.note} {context.problem.note}".strip()
    world.from_leader(lambda: _print_results(context, note))
    if with_page:
        _report(context, note)
        world.from_leader(lambda: print(f"Report: {folder.page}", flush=True))
    else:  # new results have moved the page aside, and its figures must not outlive it
        world.from_leader(lambda: None if folder.page.exists() else _remove_saved(folder))
