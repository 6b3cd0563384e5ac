"""Cutting a TNM code that is written as one word into its variables."""

from __future__ import annotations

import regex

# OCR reads 0 as O, and 1 as I or l.
_CODE = regex.compile(
    r"""(?: (?P<part>{prefix})? (?P<part> t (?: x|is|a|[0o]|[1-4il] (?:mic?|[a-e][12il]?)? ) ) )?
        (?: (?P<part>{prefix})? (?P<part> n (?: x|[0o]|[1-3il] (?:mic?|[a-c])? ) )
            (?P<part>sn|i)? )?
        (?: (?P<part>{prefix})? (?P<part> m (?: x|[0o]|[1il][a-d]? ) ) )?
        (?P<part> [glvr][0-4ox] | pn[01ox] )*   # grade, invasion and residual tumour
    """.replace("{prefix}", "[yr]{0,2}[pc]|[yra]"),
    regex.VERBOSE | regex.IGNORECASE,
)
# The grammar also spells words, names and abbreviations: amx, Toni, PNI, CTA.
_UNLIKE_A_WORD = regex.compile(r"[TNMtnm]\d|^[a-z]+[TNM]|[^Aa][NM][Xx]|PTIS")


def staging_parts(word: str) -> list[str]:
    """The prefixes and categories of a staging code. Any other word stays whole.

    >>> staging_parts("ypT3N1bM0"), staging_parts("PTEN")
    (['yp', 'T3', 'N1b', 'M0'], ['PTEN'])
    """
    code = _CODE.fullmatch(word)
    return code.captures("part") if code and _UNLIKE_A_WORD.search(word) else [word]
