"""A study's results and an audit's findings, each as one page that opens offline."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from hpctl.config.schema import Config
from hpctl.privacy.findings import Audit
from hpctl.report.tables import Table
from hpctl.storage import write_text
from hpctl.version import __version__


def _write(path: Path, template: str, **values: object) -> None:
    templates = Environment(
        loader=PackageLoader("hpctl.report", "."), autoescape=True, undefined=StrictUndefined
    )
    write_text(path, templates.get_template(template).render(version=__version__, **values))


def write_page(path: Path, config: Config, note: str, tables: Sequence[Table]) -> None:
    _write(path, "page.html.j2", config=config, note=note, tables=tables)


def write_audit_page(path: Path, audit: Audit) -> None:
    _write(path, "audit.html.j2", audit=audit, today=date.today())
