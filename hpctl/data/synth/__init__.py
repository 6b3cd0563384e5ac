"""A synthetic corpus of pathology reports. Every patient, finding and label is generated."""

from hpctl.data.synth.colorectal import HOSPITALS, ColorectalReport, generate_colorectal
from hpctl.data.synth.rows import COLUMNS, TASKS, generate_reports

__all__ = [
    "COLUMNS",
    "HOSPITALS",
    "TASKS",
    "ColorectalReport",
    "generate_colorectal",
    "generate_reports",
]
