"""What the report shows."""

from __future__ import annotations

from pydantic import PositiveInt

from hpctl.config.section import Section


class ReportSettings(Section):
    min_count: PositiveInt = 1
    """The report hides counts under this, and the scores and labels that rest on them."""
    figures: bool = True
    """Whether to draw figures. Without them the page has its text and tables."""
