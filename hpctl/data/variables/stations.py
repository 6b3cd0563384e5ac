"""The words that tell one group of lymph nodes from another."""

from __future__ import annotations

import re

from hpctl.data.variables.counts import ECHO

Station = frozenset[tuple[str, str]]  # names, each after its kind

# A place is the stem of its words, so that "axilla" and "axillary" are one.
_NAME = re.compile(
    r"""\b(?P<side>left|right|lt|rt)\b
      | \b(?P<position>upper|lower|middle|superior|inferior|anterior|posterior|proximal|distal
          |central|lateral|medial|apical|superficial|deep|common|external|internal|lesser|greater)\b
      | \b(?P<sampling>non-?\s?sentinel|sentinel)
      | \b(?P<deposit>macro|micro)-?meta
      | \b(?:(?:para|peri|pre|sub|inter|intra|meso)-?)?
        (?P<place>axill|mammary|supraclav|infraclav|pelvi|aort|caval|iliac|obturator|hypogastric
          |sacral|inguin|femoral|parametri|vesic|retroperiton|mesenter|col(?=ic|onic)|rectal
          |omental|gastric|pyloric|c(?=o?eliac)|hepatic|portal|splenic|pancrea
          |duoden|o?esophag|hil(?=ar|um)|bronchial|lobar|tracheal|carinal|mediastin|cervical
          |jugular|submental|submandib|parotid|laryngeal|neck|groin|ileocol|poplit|trochlear|epitroch
          |occipital|auricular|facial|scalene|delphian|renal|pulmonary|epiploic|sigmoid|phrenic)
      | \b(?:level|station|group|zone)\s?\#?(?P<level>(?:[ivx]{1,4}|\d{1,2})[abrl]?)(?![\w/])
      | \b(?P<lung>\d{1,2}[RL])\b
      | (?:\#|\b(?:no\.|part|specimen))\s?(?P<number>\d{1,2})(?![\w/])
      | (?:\b(?:part|specimen)\s|^\(?|(?<=\n)\(?|(?<=[.;]\s)\(?)(?P<part>(?-i:[A-Z]))[.):,]\s
    """,
    re.IGNORECASE | re.VERBOSE,
)
_SPELLINGS = {
    **dict(zip(("i", "ii", "iii", "iv", "v", "vi", "vii"), "1234567", strict=True)),
    **{"lt": "left", "rt": "right", "groin": "inguin", "neck": "cervical", "oesophag": "esophag"},
}
# "2 of 9 left pelvic nodes", "2/9 (left)", "2/9 nodes from the left pelvis"
_NAMED_AFTER = re.compile(
    ECHO + r"(?:(?: [\w-]{1,20}){0,4}? (?:nodes?|LNs?)\b)?"
    r"(?: (?:in|from|at)(?: [\w-]{1,20}){1,4}| ?\([a-z][a-z -]{1,30}\))?",
    re.IGNORECASE,
)


def station_in(text: str) -> Station:
    """The sides, places, levels, specimens and sizes of metastasis that ``text`` names.

    >>> sorted(station_in("Left axilla, level II:"))
    [('level', '2'), ('place', 'axill'), ('side', 'left')]
    """
    return frozenset(
        (kind, _SPELLINGS.get(name.lower(), re.sub(r"[-\s]", "", name.lower())))
        for found in _NAME.finditer(text)
        for kind, name in found.groupdict().items()
        if name
    )


def differ(first: Station, second: Station) -> bool:
    """Whether both name, say, a side, and not the same. "Left" and "pelvic" may be one station."""
    is_sentinel = [("sampling", "sentinel") in station for station in (first, second)]
    # "Sentinel nodes" and "axillary nodes" are two specimens, though both come from the axilla.
    if any(is_sentinel) and not all(is_sentinel):
        other = second if is_sentinel[0] else first
        if any(kind == "place" for kind, _ in other - (first & second)):
            return True
    kinds = {kind for kind, _ in first} & {kind for kind, _ in second}
    return bool(kinds - {kind for kind, _ in first & second})


def end_of_names(text: str, count_end: int) -> int:
    """Where the words end that name a count's station after it."""
    named = _NAMED_AFTER.match(text, count_end)
    return named.end() if named else count_end
