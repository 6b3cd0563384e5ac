"""What differs between coding a report and tagging it, outside the model itself.

A study asks its `Problem` how to store reports, batch them, predict and score, and so never asks
which model it has.
"""

from __future__ import annotations

from pathlib import Path

from hpctl.config.schema import Config
from hpctl.problems.base import Problem
from hpctl.problems.coding import Coding
from hpctl.problems.tagging import Tagging

_PROBLEMS: dict[str, type[Problem]] = {"mtcnn": Coding, "bilstm-crf": Tagging}


def problem_for(config: Config, features: Path) -> Problem:
    return _PROBLEMS[config.model.name](config, features)
