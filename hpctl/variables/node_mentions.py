"""Where a text counts lymph nodes."""

from __future__ import annotations

import re

from hpctl.spans import Span
from hpctl.variables.counts import COUNT, read_count

_NE, _PN = f"(?P<NE>{COUNT})", f"(?P<PN>{COUNT})"
_ECHO = r"(?:\s{0,2}\(\d{1,3}\))?"  # "four (4) of twenty (20)"
_NODES = (
    r"\s{1,3}(?:(?!(?:of|out|in|and|are|to|with|cm|mm|possible)\b)[a-z-]{2,20}\s{1,3}){0,3}?"
    r"(?:lymph\.?\s{0,3})?(?:nodes?|LNs?)\b"
)
_EXAMINED = r"(?:examined|sampled|retrieved|harvested|evaluated)"
_INVOLVED = r"(?:involved|positive|(?:with|containing)\s{1,2}(?:macro)?metastas[ie]s)"
_IS = r"(?:\s{0,2}\([^()\d]{1,30}\))?(?:\s{0,3}[:;=]|\s{1,2}is|\s{1,2}specify:)\s{0,9}"
_CLEAR = r"(?:negative|no\s(?:evidence|tumou?r|metasta|carcinoma|malignan)|free\sof|without)"
# Earlier forms win where two overlap.
_FORMS = tuple(
    re.compile(form, re.IGNORECASE | re.ASCII)
    for form in (
        r"(?<![\w/])(?<!\d[.,])(?P<PN>\d{1,2}|O)\s?/\s?(?P<NE>[1-9]\d?|1\d\d|0)"
        r"(?![\w/%]|[.,]\d|\s?(?:[cm]m\b|mitos|hpf))",
        rf"(?P<PN>{COUNT}|\bnone){_ECHO}\s{{1,3}}(?:out\s{{1,3}})?of\s{{1,3}}(?:the\s)?"
        rf"{_NE}{_ECHO}{_NODES}",
        rf"\b(?:number|nodes?|total)\s{{1,3}}{_EXAMINED}{_IS}{_NE}(?!\s?/)",
        rf"\b(?:number\s{{1,3}}of\s{{1,3}}(?:lymph\s)?nodes|total\s(?:lymph\s)?nodes)"
        rf"{_IS}{_NE}(?!\s?/)",
        rf"\b(?:number|nodes?|total)\s{{1,3}}{_INVOLVED}{_IS}{_PN}(?!\s?/)",
        rf"\bpositive\s{{1,3}}(?:lymph\s)?nodes{_IS}{_PN}(?!\s?/)",
        rf"{_NE}{_ECHO}{_NODES}\s{{1,3}}(?:(?:are|were)\s)?{_EXAMINED}"
        rf"(?:[\s,]{{1,3}}{_PN}\s{_INVOLVED})?",
        rf"{_NE}{_ECHO}{_NODES}[\s,:;-]{{1,4}}(?:(?:are|all|with)\s){{0,2}}{_CLEAR}",
        rf"\b{_CLEAR}[a-z\s]{{0,50}}\sin\s{{1,3}}{_NE}{_ECHO}{_NODES}",
        rf"{_NE}{_ECHO}(?=\s{{1,3}}(?:benign|negative|reactive)\b){_NODES}",
    )
)
_NODE_CUE = re.compile(r"node|nodal|\bLNs?\b|pN|\dN\d|\bN[0-3]", re.IGNORECASE)
# Other things that reports write as a fraction.
_OTHER_CUE = re.compile(
    r"\b(?:page|grade|score|dated?|on|since|level|levels|mitos[ie]s|ck|cytokeratin|blocks?)"
    r"[\s:#]{0,3}$",
    re.IGNORECASE,
)


def node_mentions(text: str) -> list[Span]:
    """NE and PN spans in the order of the text, for single stations and for totals alike."""
    spans = []
    taken: set[int] = set()
    for form in _FORMS:
        for found in form.finditer(text):
            counts = [Span(*found.span(name), name) for name in form.groupindex if found[name]]
            places = {place for start, end, _ in counts for place in range(start, end)}
            if taken.isdisjoint(places) and _counts_nodes(text, found):
                spans += counts
                taken |= places
    return sorted(spans)


def _counts_nodes(text: str, found: re.Match[str]) -> bool:
    start, end = found.span()
    counts = found.groupdict()
    positive, examined = (read_count(counts.get(name) or "") for name in ("PN", "NE"))
    if positive is not None and examined is not None and positive > examined:
        return False
    if start == found.start(1) and _OTHER_CUE.search(text, max(0, start - 16), start):
        return False
    return _NODE_CUE.search(text, max(0, start - 120), end + 40) is not None
