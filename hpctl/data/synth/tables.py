"""Code tables for the synthetic corpus. Like a real table, each has only a code's usual names."""

from __future__ import annotations

from hpctl.data.synth.histologies import MORPHOLOGIES
from hpctl.data.synth.phrases import GRADES, SIDES
from hpctl.data.synth.sites import SITES

_USUAL = 2


def code_tables() -> dict[str, list[tuple[str, str]]]:
    """By task, rows of a code and a name."""
    places = [
        (subsite.code, f"{part} {site.names[0]}".strip())
        for site in SITES
        for subsite in site.subsites
        for part in subsite.names[:_USUAL] or [""]
    ]
    return {
        "topography": places,
        "laterality": [
            *((code, name) for code, names in SIDES.items() for name in names[:_USUAL]),
            *(("0", "not paired"), ("9", "side not stated")),
        ],
        "behavior": [("0", "benign"), ("1", "borderline"), ("2", "in situ"), ("3", "invasive")],
        "histology": [
            (each.histology, name) for each in MORPHOLOGIES.values() for name in each.names[:_USUAL]
        ],
        "grade": [
            *((code, name) for code, names in GRADES.items() for name in names[:_USUAL]),
            *(("5", "T-cell"), ("6", "B-cell"), ("9", "not graded")),
        ],
    }
