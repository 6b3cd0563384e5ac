"""Showing a study's results: tables on the terminal, and the report."""

from __future__ import annotations

from hpctl.evaluation.results import read_differences, read_results
from hpctl.parallel.group import SharedError
from hpctl.report.page import write_page
from hpctl.report.tables import study_tables
from hpctl.report.terminal import print_tables
from hpctl.study.context import Context
from hpctl.study.evaluate import results_digest


def show_results(context: Context, with_page: bool) -> None:
    folder, digest = context.folder, results_digest(context)
    note = f"{context.config.study.note} {context.problem.note}".strip()

    def show() -> None:
        if not all(
            folder.is_current(path, digest) for path in (folder.results, folder.differences)
        ):
            raise SharedError(
                f"{folder.results} is not there for this config. Run `hpctl evaluate` first."
            )
        arms = [arm for arm, route in context.routes.items() if not route.tested_at]
        tables = study_tables(
            context.config, arms, read_results(folder.results), read_differences(folder.differences)
        )
        print_tables(tables)
        print(f"\n{note}".rstrip(), f"Results: {folder.results}", sep="\n", flush=True)
        if with_page:
            write_page(folder.page, context.config, note, tables)
            print(f"Report: {folder.page}", flush=True)

    context.world.from_leader(show)
