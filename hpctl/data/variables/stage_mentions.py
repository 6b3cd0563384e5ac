"""Where a text states a T, N or M category."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from hpctl.data.variables.values import CATEGORIES, METASTATIC_SITE, NEXT_PREFIX, read_value
from hpctl.spans import Span

_CODE = re.compile(
    r"(?P<prefix>[yr]?[pc]|[YR]?P|[yra])?(?P<loose>(?<=[pP]) )?"
    r"(?P<code>(?P<letter>[TNM]|(?<=p)[tn]|(?<=\d p)m(?=[01x]))(?P<gap>\)?: {0,2}| |\(m\))?"
    r"(?P<digit>is|IS|[0-4XxOolIi]|(?<=pT)a)"
    rf"(?:(?!{NEXT_PREFIX})(?P<sub>mic?|MIC?|(?<=T4)e|[a-dA-D][123l]?))?"
    rf"(?:(?:(?<=M1)|(?<=M1[a-d])){METASTATIC_SITE})?)"
    # Other codes may follow without a space, as in pT3N1M0L1.
    r"(?=[^A-Za-z0-9]|$|sn|(?<=T[1-4])m\b|(?<=[NM]0)(?:i|mol)[-+]"
    r"|y?[pc]?[NM] ?[0-3XxOolI]|[LVRG][0-3OXx]|[pc]?[NM]\b)"
)
# What may stand between the categories of one stage: "pT2 (m), N1".
_LINK = re.compile(r"[\s,;./:-]{0,4}(?:(?:\([^()]{1,12}\)|sn)[\s,;./:-]{0,4})?")
_STAGE_CUE = re.compile(
    r"stag(?:e|ing)|tnm|ajcc|uicc|classifi|categor|\(p?[TNM]\)|primary tumou?r\W{0,3}$"
    r"|(?:regional lymph nodes|distant metastas[ie]s)\W{0,3}$",
    re.IGNORECASE,
)
_OWN_HEADING = re.compile(r"\(p?([TNM])\)[\s:.;]{0,4}$")
_LABEL_CUE = re.compile(
    r"cassette|block|section|submitted|slide|label|code|level|station|specimen|part\b|vertebra",
    re.IGNORECASE,
)
# A range of cassettes, a key to them, a spinal level, an MRI sequence or a group of lung nodes.
_LABEL_TAIL = re.compile(
    r"\s?(?:[-,&]|and|or|to)?\s?[A-Z]?\d|\s?[-:=]"
    r"|\W{0,2}(?:lymph|node|positive|site|metastases|weight|vertebra|signal|hyp[eo])",
    re.IGNORECASE,
)
_RANGE_START = re.compile(r"\b[A-Z]\d{1,2}\s?(?:[-,&]|and|or|to)\s?$")
_COUNT_TAIL = re.compile(r"\s?(?:/|of|out of)\s?\d")
_WORD_TAIL = re.compile(r"\.? {1,2}[A-Za-z0-9]{2}")


class StageMention(NamedTuple):
    span: Span
    prefix: Span | None
    value: str
    sure: bool  # False for a bare T3 in which nothing speaks for or against a stage


def stage_mentions(text: str) -> Iterator[StageMention]:
    """Mentions in the order of the text, without cassette labels and words such as NO and TO."""
    codes = list(_codes(text))
    for place, code in enumerate(codes):
        letter = code["letter"].upper()
        value = read_value(letter, code["code"])
        if value is None:
            continue
        follows = place > 0 and _linked(text, codes[place - 1], code)
        leads = place + 1 < len(codes) and _linked(text, code, codes[place + 1])
        sure = _judge(text, code, follows, leads)
        if sure is None or (code["gap"] and _COUNT_TAIL.match(text, code.end())):
            continue
        if code["gap"] and not code["loose"]:
            # In "pT 3" the prefix and the letter are one token, which two spans cannot share.
            yield StageMention(Span(*code.span(), letter), None, value, sure)
        else:
            prefix = Span(*code.span("prefix"), "SC") if code["prefix"] else None
            yield StageMention(Span(*code.span("code"), letter), prefix, value, sure)


def _codes(text: str) -> Iterator[re.Match[str]]:
    """Matches that begin a word or continue a stage. OCR also glues pT to the word before it."""
    end = 0
    for code in _CODE.finditer(text):
        start = code.start()
        glued = code[0].startswith(("pT", "pN", "pM"))
        glued = glued or text.endswith(" sn", 0, start)
        if start == end or glued or not text[start - 1].isalnum():
            end = code.end()
            yield code


def _linked(text: str, first: re.Match[str], second: re.Match[str]) -> bool:
    earlier, later = (CATEGORIES.index(code["letter"].upper()) for code in (first, second))
    return (
        earlier < later
        and first[0] not in ("TO", "To")
        and _LINK.fullmatch(text, first.end(), second.start()) is not None
    )


def _judge(text: str, code: re.Match[str], follows: bool, leads: bool) -> bool | None:
    """True if the code is surely a category, False if it may be, None if it is not."""
    clear = code["digit"] in "01234Xx"
    before = text[max(0, code.start() - 40) : code.start()]
    if leads and (clear or follows or code["letter"] == "T"):
        return True
    if (code["prefix"] or "").endswith("p") and code["letter"].isupper():
        return True if clear or not code["gap"] or code["digit"] in "OIl" else None
    heading = _OWN_HEADING.search(before)
    if follows or (heading and heading[1] == code["letter"]):
        word = code[0] in ("NO", "No") and text[code.start() - 1].isspace()
        return None if word and _WORD_TAIL.match(text, code.end()) else True
    if not clear:
        return True if code[0] in ("PNO", "PMO", "cNO", "cMO") else None
    if code["prefix"] and not code["gap"] and not code["loose"]:
        return True
    cue = max((found.end() for found in _STAGE_CUE.finditer(before)), default=0)
    label = max((found.end() for found in _LABEL_CUE.finditer(before)), default=0)
    if cue > label:
        return True
    if label or code["gap"] or _RANGE_START.search(before):
        return None
    if not code["sub"] and _LABEL_TAIL.match(text, code.end()):
        return None
    return False
