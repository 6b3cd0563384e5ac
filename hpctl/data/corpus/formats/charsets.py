"""The character set that a file declares: in HL7's MSH-18 (table 0211), or in XML's first line."""

from __future__ import annotations

import re
from contextlib import suppress

# Writers put these whatever they send, and they are read without being named.
_UNSAID = re.compile(r"|ANSI|(US)?ASCII|ISOIR6|UNICODE(UTF\d+)?|UTF\d+([BL]E)?")
_BY_NAME = {
    "BIG5": "cp950",
    "GB180302000": "gb18030",
    "ISOIR14": "shift_jis",
    "ISOIR87": "iso2022_jp_ext",
    "ISOIR159": "iso2022_jp_ext",
    "KSX1001": "cp949",
}


def codec_named(name: str) -> str | None:
    """Python's name for a declared character set, or None if the declaration says nothing."""
    key = re.sub(r"[\W_]", "", name).upper()
    if _UNSAID.fullmatch(key):
        return None
    if part := re.fullmatch(r"(?:ISO)?8859(\d+)", key):
        name = "cp1252" if part[1] == "1" else f"iso8859-{part[1]}"
    name = _BY_NAME.get(key, name)
    with suppress(LookupError, ValueError):
        if b"MSH|\\u".decode(name) == "MSH|\\u" and name.lower() != "idna":
            return name
    return None
