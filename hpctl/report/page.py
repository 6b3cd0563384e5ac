"""The results as one page that opens offline."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from hpctl.config.schema import Config
from hpctl.report.tables import Table
from hpctl.storage import write_text
from hpctl.version import __version__


def write_page(path: Path, config: Config, note: str, tables: Sequence[Table]) -> None:
    templates = Environment(
        loader=PackageLoader("hpctl.report", "."), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template("page.html.j2")
    write_text(path, page.render(config=config, note=note, tables=tables, version=__version__))
