"""A synthetic corpus of pathology reports. Every patient, finding and label is generated."""

from hpctl.corpus.synth.colorectal import HOSPITALS, ColorectalReport, generate_colorectal
from hpctl.corpus.synth.rows import COLUMNS, TASKS, generate_reports

__all__ = [
    "COLUMNS",
    "HOSPITALS",
    "TASKS",
    "ColorectalReport",
    "generate_colorectal",
    "generate_reports",
]
