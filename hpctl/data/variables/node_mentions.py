"""Where a text counts lymph nodes."""

from __future__ import annotations

import re
from itertools import product

from hpctl.data.variables.counts import COUNT, ECHO, OF_TUMOUR, SAME_CLAUSE, read_count
from hpctl.spans import Span

_NE, _PN = f"(?P<NE>{COUNT})", f"(?P<PN>{COUNT})"
_NODES = (
    r"\s{1,3}(?:(?!(?:of|out|in|and|are|to|with|cm|mm|possible)\b)[a-z-]{2,20}\s{1,3}){0,3}?"
    r"(?:lymph\.?\s{0,3})?(?:nodes?|LNs?)\b"
)
_EXAMINED = r"(?:examined|sampled|retrieved|harvested|evaluated|removed)"
_TUMOUR = r"(?:(?:m[ai]cro-?)?metastas[ie]s|(?:metastatic\s)?(?:tumou?r|carcinoma|cancer|disease))"
# Nodes with isolated tumour cells alone are not positive.
_INVOLVED = (
    rf"(?:(?:involved|positive)(?:\s(?:by|for|with)\s{_TUMOUR})?"
    rf"|(?:with|contain(?:s|ing)?)\s{{1,2}}{_TUMOUR})"
)
_IS = (
    r"(?:\s{0,2}\([^()]{1,90}\))?(?:\s{0,3}[:;=]|\s{1,2}(?:is|-|specify:)"
    r"|[\t\r\n](?=\s{0,9}\d{1,3}(?:[\t\r\n]|$)|[\s_]{0,9}(?:exact|specify)\snumber))[\s_]{0,9}"
    r"(?:(?:exact\snumber|specify)(?:\s\(?(?:specify|number)\)?)?:[\s_]{0,9})?"
)
_ALONE = r"(?!\s?/|\s?[cm]m\b)"
_PN_OR_NONE = rf"(?P<PN>{COUNT}|\bnone\b)"
_OUT_OF = r"\s{1,3}(?:out\s{1,3})?of\s{1,3}(?:the\s|a\stotal\sof\s)?"
_CLEAR = (
    r"(?:(?P<PN>negative|no(?=\s(?:evidence|tumou?r|metasta|carcinoma|malignan))|free(?=\sof)"
    rf"|without|uninvolved|benign){OF_TUMOUR})"
)
# Earlier forms win where two overlap.
_FORMS = tuple(
    re.compile(form, re.IGNORECASE | re.ASCII)
    for form in (
        r"(?<![\w/])(?<!\d[.,])(?P<PN>\d{1,2}|O)\s?/\s?(?P<NE>[1-9]\d?|1\d\d|0)"
        r"(?![\w/%]|[.,]\d|\s?(?:[cm]m\b|mitos|hpf))",
        rf"{_PN_OR_NONE}{ECHO}{_OUT_OF}{_NE}{ECHO}{_NODES}",
        rf"\b(?:nodes?(?:\s{_INVOLVED})?|number\s{_INVOLVED}){_IS}"
        rf"{_PN_OR_NONE}{_OUT_OF}{_NE}{_ALONE}",
        rf"{_PN}{ECHO}(?:\s{_INVOLVED}{_NODES}|{_NODES}\s{_INVOLVED}){_OUT_OF}{_NE}{_ALONE}",
        rf"\b(?:number|nodes?|total)\s{{1,3}}{_EXAMINED}{_IS}{_NE}{_ALONE}",
        rf"\b(?:number\s{{1,3}}of\s{{1,3}}(?:(?:examined|regional)\s)?|total\s)(?:lymph\s)?nodes"
        rf"{_IS}{_NE}{_ALONE}",
        rf"\b(?:number|nodes?|total)\s{{1,3}}{_INVOLVED}{_IS}{_PN_OR_NONE}{_ALONE}",
        rf"\b(?:positive|involved){_NODES}{_IS}{_PN_OR_NONE}{_ALONE}",
        rf"{_NE}{ECHO}(?:{_NODES})?(?:\s{{1,3}}(?:(?:are|were)\s)?{_EXAMINED})?[\s,;]{{1,3}}"
        rf"(?:of\swhich\s)?{_PN_OR_NONE}\s(?:(?:is|are|was|were)\s)?{_INVOLVED}{_ALONE}",
        rf"{_NE}{ECHO}{_NODES}(?:\s{{1,3}}(?:(?:are|were)\s)?{_EXAMINED})?[\s,:;-]{{1,4}}"
        rf"(?:(?:is|are|were|all|with)\s){{0,2}}{_CLEAR}",
        rf"\b{_CLEAR}{SAME_CLAUSE}{{0,50}}\sin\s{{1,3}}(?:any\sof\s(?:the\s)?|all\s)?"
        rf"{_NE}{ECHO}{_NODES}",
        rf"{_NE}{ECHO}{_NODES}\s{{1,3}}(?:(?:are|were)\s)?{_EXAMINED}",
        rf"{_NE}{ECHO}(?=\s{{1,3}}(?:(?P<PN>benign|negative)|reactive)\b){_NODES}",
        rf"\ball{_NODES}\s(?:(?:are|were)\s)?(?P<PN>negative)"
        r"\sfor\s(?:tumou?r|carcinoma|metasta)",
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
    for form, stretch in product(_FORMS, _near_cues(text)):
        for found in form.finditer(text, *stretch):
            counts = [Span(*found.span(name), name) for name in form.groupindex if found[name]]
            places = {place for start, end, _ in counts for place in range(start, end)}
            if taken.isdisjoint(places) and _counts_nodes(text, found):
                spans += counts
                taken |= places
    return sorted(spans)


def _near_cues(text: str) -> list[tuple[int, int]]:
    """The stretches that can hold a count. Most of a report cannot, and the forms are slow."""
    stretches: list[tuple[int, int]] = []
    for cue in _NODE_CUE.finditer(text):
        start = max(0, cue.start() - 160)
        if stretches and start <= stretches[-1][1]:
            start = stretches.pop()[0]
        stretches.append((start, cue.end() + 200))
    return stretches


def _counts_nodes(text: str, found: re.Match[str]) -> bool:
    start, end = found.span()
    counts = found.groupdict()
    positive, examined = (read_count(counts.get(name) or "") for name in ("PN", "NE"))
    if positive is not None and examined is not None and positive > examined:
        return False
    if start == found.start(1) and _OTHER_CUE.search(text, max(0, start - 16), start):
        return False
    return _NODE_CUE.search(text, max(0, start - 120), end + 40) is not None
