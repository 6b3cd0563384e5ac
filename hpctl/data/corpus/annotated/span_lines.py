"""JSON: an object a report, with its spans in character offsets."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from hpctl.data.corpus.annotated.exports import plain_record
from hpctl.data.corpus.annotated.json_objects import json_objects
from hpctl.data.corpus.annotated.offsets import Claim, Counting, locate, trimmed, usual_counting
from hpctl.data.corpus.annotated.record import Annotated, Naming
from hpctl.data.corpus.formats import BadRecord
from hpctl.data.corpus.formats.cells import encodable
from hpctl.data.corpus.formats.columns import ID_COLUMNS, column_key
from hpctl.errors import UserError
from hpctl.spans import Span

_SPAN_FIELDS = ("spans", "entities", "label", "labels", "annotations")
_OFFSET = re.compile(r"(-?[0-9]{1,12})(?:\.0+)?")


def _find(record: dict[str, Any], names: Sequence[str]) -> Iterator[str]:
    """The keys that spell any of ``names``, best first, as a table's columns may be spelled."""
    for name in names:
        if name in record:
            yield name
        else:
            wanted = column_key(name)
            yield from (key for key in record if column_key(key) == wanted)


def _first(record: dict[str, Any], *names: str) -> Any:
    return next((record[key] for key in _find(record, names) if record[key] is not None), None)


def _span_claims(span: object, where: str) -> Iterator[Claim]:
    """A claim for each of the span's types. Label Studio gives a list of them."""
    if isinstance(span, list) and len(span) in (3, 4):
        span = dict(zip(("start", "end", "type", "text"), span, strict=False))
    fields = span if isinstance(span, dict) else {}
    start, end = (
        _OFFSET.fullmatch(str(_first(fields, edge, f"{edge}_offset")).strip())
        for edge in ("start", "end")
    )
    kinds = _first(fields, "type", "label", "labels")
    quoted = _first(fields, "text")
    quoted = None if quoted is None else encodable(str(quoted))
    for kind in kinds if kinds and isinstance(kinds, list) else [kinds]:
        if not (start and end and isinstance(kind, str) and kind.strip()):
            raise UserError(
                f"{where}: a span needs whole numbers 'start' and 'end', and a 'type' or 'label'. "
                "Give those fields, or a list of the three."
            )
        yield Claim(encodable(kind.strip()), [(int(start[1]), int(end[1]))], quoted, where)


def _claims(record: dict[str, Any], where: str) -> list[Claim]:
    values = (record[key] for key in _find(record, _SPAN_FIELDS))
    lists = [value or [] for value in values if value is None or isinstance(value, list)]
    if not lists:
        raise UserError(
            f"{where}: there is no list of spans. Add the field 'spans' (or 'entities', 'label' or "
            "'labels'), with [] for a report that has none."
        )
    # 'label' may instead hold the whole report's classes, beside a field of spans.
    given = next((each for each in lists if each and not isinstance(each[0], str)), lists[0])
    return [
        claim
        for number, span in enumerate(given, 1)
        for claim in _span_claims(span, f"{where}, span {number}")
    ]


def _field(record: dict[str, Any], names: Sequence[str], where: str) -> str:
    key = next(_find(record, names), None)
    if key is None:
        wanted = " or ".join(f"'{name}'" for name in names)
        raise UserError(f"{where}: there is no field {wanted}. Add it, or name the right field.")
    if not isinstance(record[key], str):
        raise UserError(f"{where}: field '{key}' holds no text or number. Fill it in.")
    return key


def _cell(value: str | bool | None) -> str:
    if isinstance(value, str):
        return encodable(value.strip())
    return "" if value is None else str(value).lower()


def _text_key(record: dict[str, Any], name: str, where: str) -> str:
    # Some versions of doccano call the text 'data'.
    is_data = name == "text" and isinstance(record.get("data"), str)
    return _field(record, [name, "data"] if is_data else [name], where)


def read_span_lines(
    path: Path,
    id_field: str | None,
    text_field: str,
    encoding: str | None = None,
    naming: Naming | None = None,
) -> Iterator[Annotated | BadRecord]:
    """Each object's report. Its other scalar fields become cells.

    With no ``id_field``, the id is ``report_id`` or ``id``. If the first report has neither, the
    ids are ``STEM-N``, from 1.

    Spans are a list under ``spans``, ``entities``, ``label`` or ``labels``. Each is ``[start, end,
    type]``, or an object with ``start``, ``end``, ``type`` or ``label``, and optionally ``text``,
    which must match.
    """
    called, stem, _ = naming or Naming.of(path)

    def records() -> Iterator[tuple[str, dict[str, Any] | BadRecord]]:
        for where, record in json_objects(path, called, encoding):
            yield where, plain_record(record, where)

    @cache
    def usual() -> Counting | None:
        return usual_counting(
            (record[_text_key(record, text_field, where)], _claims(record, where))
            for where, record in records()
            if isinstance(record, dict)
        )

    needs_ids = True if id_field else None
    for number, (where, record) in enumerate(records(), 1):
        if isinstance(record, BadRecord):
            yield record
            continue
        has_id = any(_find(record, ID_COLUMNS))
        if needs_ids is None:
            needs_ids = has_id
        id_key = None
        id = f"{stem}-{number}"
        if needs_ids or has_id:
            id_key = _field(record, [id_field] if id_field else ID_COLUMNS, where)
            id = _cell(record[id_key])
        if not id:
            raise UserError(f"{where}: field '{id_key}' is empty. Fill it in.")
        text_key = _text_key(record, text_field, where)
        text = encodable(record[text_key])
        claims = _claims(record, where)
        changes: Counter[str] = Counter()
        located = zip(claims, locate(text, claims, changes, usual), strict=True)
        spans = trimmed(text, (Span(*place, claim.type) for claim, (place,) in located), changes)
        cells = {
            key: _cell(value)
            for key, value in record.items()
            if key not in (id_key, text_key) and isinstance(value, str | bool | None)
        }
        yield Annotated(id, text, spans, None, cells, where, changes)
