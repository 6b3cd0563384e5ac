"""The plain text of a report that is sent as RTF or HTML."""

from __future__ import annotations

import re
from collections import Counter

from striprtf.striprtf import rtf_to_text

from hpctl.data.corpus.formats.cells import Unreadable

RTF_START = "{\\rtf"

_RTF_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
# Deleted, struck or hidden text, which the library keeps. It ends with its group or its format.
_RTF_UNSEEN = re.compile(
    r"(\\\\)|\\(deleted|strike|striked|v)1?(?![a-z\d])"
    r"(?:(?!\\\2[0]|\\plain)(?:\\.|[^{}\\]|\{(?:\\.|[^{}\\])*\}))*",
    re.DOTALL,
)
_BLOCKS = "blockquote|br|dd|div|dt|h[1-6]|hr|li|ol|p|pre|table|tr|ul"
# A closing tag or a break, since a report may well say "<p53" or "<a few>".
_HTML = re.compile(
    rf"<(?:/(?:{_BLOCKS}|[abiu]|body|del|em|font|span|strike|strong|su[bp]|t[dh])|br\s*/?|p|html[^<>]*)>",
    re.IGNORECASE,
)
_NOT_A_TAG = re.compile(r"<(?!!--|![^<>\[]*>|/?[A-Za-z][^<>]*>)")
_HTML_UNSEEN = re.compile(r"line-through|display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_GAPS = {**dict.fromkeys(_BLOCKS.split("|"), "\n"), "td": " ", "th": " "}


def _from_html(html: str) -> str:
    from bs4 import BeautifulSoup, ParserRejectedMarkup

    try:
        page = BeautifulSoup(_NOT_A_TAG.sub("&lt;", html), "html.parser")
    except (ParserRejectedMarkup, ValueError):
        raise Unreadable("holds damaged HTML. Send it as plain text.") from None
    for tag in page.find_all(True):
        is_unseen = tag.has_attr("hidden") or _HTML_UNSEEN.search(str(tag.get("style")))
        if is_unseen or tag.name in ("del", "s", "strike", "title"):
            tag.clear()
        # The library runs the text of neighbouring elements together.
        if gap := _GAPS.get(tag.name):
            tag.insert(0, gap)
            tag.append(gap)
    lines = (" ".join(line.split()) for line in page.get_text().splitlines())
    return "\n".join(filter(None, lines))


def _rtf_end(text: str, start: int) -> int | None:
    """Where the RTF document that begins at ``start`` ends, if it does."""
    depth = 0
    for match in _RTF_BRACE.finditer(text, start):
        depth += (match[0] == "{") - (match[0] == "}")
        if not depth:
            return match.end()
    return None


def _from_rtf(text: str) -> str:
    """The library reads one document, and drops whatever follows it."""
    parts = []
    done = 0
    while (start := text.find(RTF_START, done)) >= 0:
        end = _rtf_end(text, start)
        if end is None:
            raise Unreadable("holds RTF that is cut short. Get it again, or send it as plain text.")
        seen = _RTF_UNSEEN.sub(r"\1", text[start:end])
        try:
            parts += [text[done:start], rtf_to_text(seen).strip()]
        except (ValueError, LookupError, TypeError, OverflowError):
            raise Unreadable("holds damaged RTF. Send it as plain text.") from None
        done = end
    return "".join(parts) + text[done:]


def plain_text(text: str, changes: Counter[str]) -> str:
    """The text without its markup, which is noted in ``changes``."""
    if RTF_START in text:
        changes["reports converted from RTF"] = 1
        return _from_rtf(text)
    if "<" in text and _HTML.search(text):
        changes["reports converted from HTML"] = 1
        return _from_html(text)
    return text
