"""Where a text states a tumour's size, grade or histology."""

from __future__ import annotations

import re
from collections.abc import Iterator

from hpctl.data.variables.sizes import BY, NUMBER, UNIT, unit_of
from hpctl.spans import Span

_SIZE = re.compile(
    rf"(?<![\w.,\u00b7/]){NUMBER}(?:\s?(?:{UNIT})?{BY}{NUMBER}){{0,2}}(?:[\s-]?{UNIT}|(?![\w/]))",
    re.IGNORECASE,
)
_TUMOUR = r"tumou?r|mass\b|lesion|carcinoma|adenoca\b|neoplasm|cancer|growth|ulcer|invasi(?:ve|on)"
# The last thing named before a measurement is what it measures.
_MEASURED = re.compile(
    rf"(?P<tumour>{_TUMOUR})|margin|specimen|segment|node|polyp\b|length|distance|clearance"
    r"|depth of invasion|depth|deposit|received|fragment|appendix",
    re.IGNORECASE,
)
_TUMOUR_NEXT = re.compile(rf"\s(?:(?!from|of|to|with)[a-z-]{{2,15}}\s){{0,2}}(?:{_TUMOUR})", re.I)
_DISTANCE_NEXT = re.compile(
    r"\s(?:from|away|to\sthe|of\sthe|distal|proximal|in\slength|long)", re.I
)
_DEGREE = r"(?:well|mod(?:erate(?:ly)?)?|poor(?:ly)?)"
_GRADE = re.compile(
    rf"\b(?:{_DEGREE}(?:[\s-]{{1,2}}to[\s-]{{1,2}}{_DEGREE})?[\s-]{{1,3}}diff(?:erentiated)?"
    r"|undifferentiated|(?:low|intermediate|high)[\s-]grade(?!\s(?:dysplasia|PIN|intraep))"
    r"|grade[\s:]{1,3}(?:IV|I{1,3}|[1-4])|(?-i:G[1-4X])(?!\s?-\s?G?\d|:))\b",
    re.IGNORECASE,
)
_CASSETTE = re.compile(r"cassette|block|submitted|slide|section", re.IGNORECASE)
_HISTOLOGY = re.compile(
    r"\b[a-z]{0,20}(?:carcinoma|sarcoma|lymphoma|melanoma|blastoma|glioma|cytoma|thelioma)\b",
    re.IGNORECASE,
)
_NOT_DIAGNOSED = re.compile(
    r"\b(?:no|not|negative for|free of|without|history of|rule out|prior|previous)\b[^.;:,\n]*$",
    re.IGNORECASE,
)
_SPELLINGS = {"adenocarcinoma": "adenoca(?:rcinoma)?", "carcinoma": "ca(?:rcinoma)?"}


def size_mentions(text: str) -> Iterator[Span]:
    """Measurements of a tumour, and not of a specimen or of the way to a margin."""
    for size in _SIZE.finditer(text):
        start, end = size.span()
        if not unit_of(text, start, end):
            continue
        named = list(_MEASURED.finditer(text, max(0, start - 80), start))
        after_tumour = named and named[-1]["tumour"] and not _DISTANCE_NEXT.match(text, end)
        if after_tumour or _TUMOUR_NEXT.match(text, end):
            yield Span(start, end, "TS")


def grade_mentions(text: str) -> Iterator[Span]:
    for grade in _GRADE.finditer(text):
        start, end = grade.span()
        if len(grade[0]) > 2 or not _CASSETTE.search(text, max(0, start - 40), start):
            yield Span(start, end, "G")


def histology_mentions(text: str, histology: str | None = None) -> Iterator[Span]:
    """Where the normalised ``histology``, or without one any cancer, is diagnosed."""
    pattern = _HISTOLOGY
    if histology:
        words = (_SPELLINGS.get(word, re.escape(word)) for word in histology.split())
        pattern = re.compile(r"\b" + r"[\s,-]{1,3}".join(words) + r"\b", re.IGNORECASE)
    for found in pattern.finditer(text):
        start, end = found.span()
        if not _NOT_DIAGNOSED.search(text, max(0, start - 40), start):
            yield Span(start, end, "H")
