"""Writing autocoded items: into a copy of the input if that is NAACCR XML, or as new records."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from hpctl.data.corpus.formats.documents import ZIP_MARK, Document
from hpctl.data.corpus.formats.naaccr_tumors import _declared_encoding
from hpctl.decoding import open_binary, open_text
from hpctl.errors import UserError
from hpctl.inference.naaccr.merging import MARK, Merger, item_markup
from hpctl.storage import atomic

_OPENING = '<?xml version="1.0" encoding="UTF-8"?>\n<!-- Written by hpctl predict. -->\n'
_ROOT = """\
<NaaccrData xmlns="http://naaccr.org/naaccrxml" specificationVersion="1.8" recordType="A"
    baseDictionaryUri="http://naaccr.org/naaccrxml/naaccr-dictionary-250.xml">
"""
# As the dictionary has them.
_REPORT_NUMBERS, _NUMBER_LENGTH, _REMARKS_LENGTH = 5, 20, 4000
_NOT_XML = re.compile("[^\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def check_paths(source: Path, out: Path, is_naaccr: bool) -> None:
    if is_naaccr:
        is_one_file = not source.is_dir()
        if is_one_file:
            with open_binary(source) as file:
                is_one_file = file.read(len(ZIP_MARK)) != ZIP_MARK
        if not is_one_file:
            raise UserError(
                f"--out {out} is a copy of one NAACCR XML file. Name each file in {source} in turn."
            )
    if out.is_file():
        with open_binary(out) as file:
            start = file.read(1 << 12)
        if b"NaaccrData" in start and not start.startswith(_OPENING.encode()):
            raise UserError(f"{out} is NAACCR XML that hpctl did not write. Choose another --out.")


def _record(registry: str, name: str, reports: Sequence[str], codes: dict[str, str]) -> str:
    """Nothing says which patient it is, so the record names its reports."""
    numbers = [each for each in reports if len(each) <= _NUMBER_LENGTH][:_REPORT_NUMBERS]
    texts = {f"pathReportNumber{k}": each for k, each in enumerate(numbers, 1)}
    texts["textRemarks"] = f"Autocoded by hpctl: {name}{f' of {registry}' * bool(registry)}"
    if _NOT_XML.search("".join(texts.values())) or len(texts["textRemarks"]) > _REMARKS_LENGTH:
        raise UserError("An id has a control character or is too long for NAACCR XML. Write CSV.")
    items = [item_markup(*each) + MARK for each in codes.items()]
    items += [item_markup(*each) for each in texts.items()]
    lines = "".join(f"      {item}\n" for item in items)
    return f"  <Patient>\n    <Tumor>\n{lines}    </Tumor>\n  </Patient>\n"


@contextmanager
def _opened(out: Path) -> Iterator[IO[str]]:
    with atomic(out) as building, building.open("w", encoding="utf-8", newline="") as file:
        file.write(_OPENING)
        yield file
        file.write("\n")


# A row has a registry, an id, the ids of its reports, the position of its record, and its items.
Write = Callable[[Iterable[Sequence[Any]]], None]


@contextmanager
def new_records(out: Path, outcomes: Counter[str]) -> Iterator[Write]:
    """A record for each row that has an autocoded item."""

    def write(rows: Iterable[Sequence[Any]]) -> None:
        for registry, name, reports, _, codes in rows:
            if codes:
                file.write(_record(registry, name, reports, codes))
            outcomes["written"] += len(codes)

    with _opened(out) as file:
        file.write(_ROOT)
        yield write
        file.write("</NaaccrData>")


@contextmanager
def merged_copy(
    source: Path, encoding: str | None, out: Path, outcomes: Counter[str], check: Callable[[], None]
) -> Iterator[Write]:
    """``check`` refuses if the source has changed since it was read."""
    by_tumor: dict[int, dict[str, str]] = {}
    with _opened(out) as file:
        # A position ends with the tumour's place in its file.
        yield lambda rows: by_tumor.update(
            (int(where.rpartition(" ")[2]), codes) for *_, where, codes in rows if codes
        )
        merger = Merger(file.write, by_tumor)
        declared = _declared_encoding(Document(source, source.name, str(source), str(source)))
        try:
            with open_text(source, encoding=encoding, declared=declared) as text:
                merger.copy(text)
        finally:
            check()
        outcomes.update(merger.outcomes)
