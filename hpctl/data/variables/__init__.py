"""The nine registry variables: from spans to values, and from recorded values to weak spans."""

from hpctl.data.variables.summary import report_values
from hpctl.data.variables.values import VARIABLES, main_category, read_value
from hpctl.data.variables.weak import Outcome, doubtful, weak_spans

__all__ = [
    "VARIABLES",
    "Outcome",
    "doubtful",
    "main_category",
    "read_value",
    "report_values",
    "weak_spans",
]
