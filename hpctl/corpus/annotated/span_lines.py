"""JSON Lines: a report a line, with its spans in character offsets."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hpctl.corpus.annotated.offsets import Claim, locate
from hpctl.corpus.annotated.record import Annotated
from hpctl.corpus.table import column_key
from hpctl.decoding import open_text
from hpctl.errors import UserError
from hpctl.spans import Span

_ID_FIELDS = ("report_id", "id")
_SPAN_FIELDS = ("spans", "entities", "label", "labels")
_OFFSET = re.compile(r"(-?[0-9]{1,12})(?:\.0+)?")
_SURROGATE = re.compile("[\ud800-\udfff]")


def _parse(line: str, where: str) -> dict[str, Any]:
    try:
        # Numbers stay as they were written, so that no id is rounded. NaN is an empty cell.
        record = json.loads(
            line, parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False
        )
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise UserError(
            f"{where}: the line is not a JSON object. Write each report as one whole object on a "
            "line of its own."
        )
    return record


def _find(record: dict[str, Any], names: Sequence[str]) -> Iterator[str]:
    """The keys that spell any of ``names``, best first, as a table's columns may be spelled."""
    for name in names:
        if name in record:
            yield name
        else:
            yield from (key for key in record if column_key(key) == column_key(name))


def _first(record: dict[str, Any], *names: str) -> Any:
    return next((record[key] for key in _find(record, names) if record[key] is not None), None)


def _encodable(text: str) -> str:
    """JSON can spell half a surrogate pair, which no file can then store."""
    return _SURROGATE.sub("\ufffd", text)


def _claim(span: object, where: str) -> tuple[str, Claim]:
    if isinstance(span, list) and len(span) in (3, 4):
        span = dict(zip(("start", "end", "type", "text"), span, strict=False))
    fields = span if isinstance(span, dict) else {}
    start, end = (
        _OFFSET.fullmatch(str(_first(fields, edge, f"{edge}_offset")).strip())
        for edge in ("start", "end")
    )
    kind, quoted = _first(fields, "type", "label"), _first(fields, "text")
    if not (start and end and isinstance(kind, str) and kind.strip()):
        raise UserError(
            f"{where}: a span needs whole numbers 'start' and 'end', and a 'type' or 'label'. "
            "Give those fields, or a list of the three."
        )
    quoted = None if quoted is None else _encodable(str(quoted))
    return _encodable(kind.strip()), Claim([(int(start[1]), int(end[1]))], quoted, where)


def _spans(record: dict[str, Any], text: str, where: str) -> tuple[Span, ...]:
    # 'label' may instead hold the whole report's class, beside a field of spans.
    values = (record[key] for key in _find(record, _SPAN_FIELDS))
    lists = [value for value in values if value is None or isinstance(value, list)]
    if not lists:
        raise UserError(
            f"{where}: there is no list of spans. Add the field 'spans' (or 'entities', 'label' or "
            "'labels'), with [] for a report that has none."
        )
    given = next((spans for spans in lists if spans is not None), [])
    typed = [_claim(span, f"{where}, span {number}") for number, span in enumerate(given, 1)]
    located = locate(text, [claim for _, claim in typed])
    return tuple(
        sorted(Span(*place, kind) for (kind, _), (place,) in zip(typed, located, strict=True))
    )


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
        return _encodable(value.strip())
    return "" if value is None else str(value).lower()


def _report(
    record: dict[str, Any], id_names: Sequence[str], text_name: str, where: str
) -> Annotated:
    id_key, text_key = _field(record, id_names, where), _field(record, [text_name], where)
    id, text = _cell(record[id_key]), _encodable(record[text_key])
    if not id:
        raise UserError(f"{where}: field '{id_key}' is empty. Fill it in.")
    cells = {
        key: _cell(value)
        for key, value in record.items()
        if key not in (id_key, text_key) and isinstance(value, str | bool | None)
    }
    return Annotated(id, text, _spans(record, text, where), None, cells, where, {})


def read_span_lines(path: Path, id_field: str | None, text_field: str) -> Iterator[Annotated]:
    """Each line's report. With no ``id_field``, the id is ``report_id`` or ``id``.

    Spans are a list under ``spans``, ``entities``, ``label`` or ``labels``. Each is ``[start, end,
    type]``, or an object with ``start``, ``end``, ``type`` or ``label``, and optionally ``text``,
    which must match. The line's other scalar fields become cells.
    """
    is_empty = True
    with open_text(path) as file:
        for number, raw in enumerate(file, 1):
            if line := raw.removeprefix("\ufeff").strip():
                where, is_empty = f"{path}, line {number}", False
                id_names = [id_field] if id_field else _ID_FIELDS
                yield _report(_parse(line, where), id_names, text_field, where)
    if is_empty:
        raise UserError(f"{path} is empty.")
