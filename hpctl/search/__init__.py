"""Searching over config keys: many trials in one job, with Optuna."""

from importlib.util import find_spec

from hpctl.errors import UserError

if not find_spec("optuna"):
    raise UserError("A search needs Optuna. Install hpctl with its `search` extra.")
