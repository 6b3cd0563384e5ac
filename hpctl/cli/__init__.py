"""The command line: parse, call, print. Heavy imports wait until a command runs."""

from __future__ import annotations

import sys

from hpctl.cli import predicting, scoring, starters, study
from hpctl.cli.common import app
from hpctl.errors import UserError

__all__ = ["main", "predicting", "scoring", "starters", "study"]


def main() -> None:
    try:
        app(prog_name="hpctl")
    except UserError as error:
        from hpctl.events import say
        from hpctl.parallel.job import USER_ERROR_STATUS, is_speaker

        if is_speaker():
            say(f"error: {error}")
        sys.exit(USER_ERROR_STATUS)
