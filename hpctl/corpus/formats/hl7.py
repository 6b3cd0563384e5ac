"""NAACCR Volume V messages (HL7 v2 ORU^R01): a record for each OBR and its observations."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from hpctl.corpus.formats.cells import Unreadable, iso_date, make_record
from hpctl.corpus.formats.columns import Wanted, column_key
from hpctl.corpus.formats.detect import require_text
from hpctl.corpus.formats.hl7_messages import Message, read_messages
from hpctl.corpus.formats.hl7_segments import Delimiters, Segment
from hpctl.corpus.formats.listing import file_position, files_in, suffix_of
from hpctl.corpus.formats.records import BadRecord, Record
from hpctl.decoding import open_text
from hpctl.errors import UserError

_STANDARD = (
    "report_id",
    "case_id",
    "patient_id",
    "text",
    "specimen_date",
    "patient_name",
    "record_number",
    "path_report_number",
    "patient_identifiers",
)
# Numbers, names, aliases, address and telephones.
_IDENTIFYING_FIELDS = (2, 3, 4, 5, 6, 9, 11, 13, 14, 18, 19, 20)
_NAMES = {column_key(name): name for name in _STANDARD}
_CURE = (
    f"HL7 has {', '.join(_STANDARD)}, and fields named like PID-3.1. Take labels from a second "
    "file."
)
_PATIENT_SEGMENTS = ("PID", "PD1", "NK1", "PV1", "PV2", "IN1", "GT1")
_SEGMENTS = (*_PATIENT_SEGMENTS, "MSH", "SFT", "ORC", "OBR", "OBX", "NTE", "SPM", "DG1", "TQ1")
_NUMBER = "([1-9][0-9]?)"
_FIELD = re.compile(
    rf"({'|'.join(_SEGMENTS)}|Z[A-Z0-9]{{2}})\.?{_NUMBER}(?:\.{_NUMBER}(?:\.{_NUMBER})?)?"
)
_ATTACHMENTS = ("ED", "RP")
_CODED = ("CE", "CF", "CNE", "CWE")
# Files of labels, and the like, that are kept beside the messages.
_COMPANIONS = (".csv", ".json", ".jsonl", ".md", ".parquet", ".tsv", ".xlsx", ".xml")


@dataclass(repr=False)
class _Report:
    segments: dict[str, Segment]  # the first of each name that applies to it
    observations: list[Segment] = field(default_factory=list)

    def value(self, name: str, *numbers: int) -> str:
        return self.segments[name].value(*numbers) if name in self.segments else ""

    @property
    def number(self) -> str:
        """The laboratory's accession number, or else the number of the order."""
        return self.value("OBR", 3, 1) or self.value("ORC", 3, 1) or self.value("OBR", 2, 1)


class _BrokenMessage(Exception):
    pass


def _segments(message: Message) -> list[Segment]:
    if message.fault:
        raise _BrokenMessage(message.fault)
    delimiters = Delimiters.declared_in(message.segments[0][1][0])
    if not delimiters:
        raise _BrokenMessage("MSH-2 does not list the delimiters. Start it with MSH|^~\\&|.")
    segments = [Segment(line, "".join(parts), delimiters) for line, parts in message.segments]
    if not message.is_terminated and segments[-1].name == "OBX":
        # Many whole files lack the last terminator, but then the last OBX is like the others.
        *earlier, last = (segment.value(11) for segment in segments if segment.name == "OBX")
        if earlier and all(earlier) and not last:
            raise _BrokenMessage("the file ends within an OBX segment. Get it again.")
    return segments


def _reports(message: Message) -> list[_Report]:
    header, *segments = _segments(message)
    reports: list[_Report] = []
    context = {"MSH": header}
    report = None
    for segment in segments:
        if segment.name == "DSC":
            raise _BrokenMessage("the message continues in another (DSC). Join them into one.")
        if segment.name == "PID" and "PID" in context:
            context = {"MSH": header}
        if segment.name in ("PID", "ORC"):
            context[segment.name] = segment
            # Some senders put the order after its request.
            if report and segment.name == "ORC" and not report.observations:
                report.segments.setdefault("ORC", segment)
            else:
                report = None
        elif segment.name == "OBR":
            report = _Report(context | {"OBR": segment})
            reports.append(report)
        elif report:
            report.segments.setdefault(segment.name, segment)
            if segment.name in ("OBX", "NTE"):
                report.observations.append(segment)
        elif segment.name == "OBX":
            raise _BrokenMessage(f"the OBX at line {segment.line} has no OBR above it. Add one.")
        else:
            context.setdefault(segment.name, segment)
    if not reports:
        raise _BrokenMessage("the message has no OBR segment, so no report. Remove it.")
    # A panel's own OBR is only a heading for the reports under the same number.
    filled = {report.number for report in reports if report.observations}
    return [report for report in reports if report.observations or report.number not in filled]


def _observation_text(segment: Segment) -> str:
    if segment.name == "NTE":
        return "\n".join(segment.values(3))
    kind = segment.value(2).upper()
    if kind in _ATTACHMENTS:
        return ""
    if kind in _CODED:
        choices = zip(*(segment.values(5, part) for part in (2, 9, 5, 1)), strict=True)
        answer = ", ".join(next(filter(None, choice), "") for choice in choices)
    elif kind in ("NM", "SN"):
        number = "".join(segment.value(5, part) for part in range(1, 5))
        answer = f"{number} {segment.value(6, 1)}".strip()
    else:
        # Text has no units, and its status has been pushed along.
        pushed = any(segment.value(at) in ("F", "C", "P") for at in range(12, 32))
        if pushed and segment.value(6) and not segment.value(11):
            raise Unreadable(
                f"is cut short by a field separator at line {segment.line}. Write it as \\F\\."
            )
        return "\n".join(segment.values(5))
    # A synoptic answer means nothing without its question.
    return answer and ": ".join(filter(None, (segment.value(3, 2), answer)))


def _text(report: _Report) -> str | Unreadable:
    try:
        text = "\n".join(map(_observation_text, report.observations))
    except Unreadable as fault:
        return fault
    if not text.strip():
        return Unreadable(
            "is empty: no OBX holds text, and attachments are not read. Add the text."
        )
    return text


def _identifiers(report: _Report, *fields: int) -> list[tuple[str, str]]:
    """The patient's identifiers, each with its type."""
    patient = report.segments.get("PID")
    return [
        (id_.strip(), kind.strip().upper())
        for at in fields
        if patient
        for id_, kind in zip(patient.values(at, 1), patient.values(at, 5), strict=True)
        if id_.strip()
    ]


def _record_number(report: _Report) -> str:
    marked = [id_ for id_, kind in _identifiers(report, 3, 2, 4) if kind in ("MR", "MRN")]
    unmarked = [id_ for id_, kind in _identifiers(report, 3) if not kind]
    return (*marked, *unmarked, "")[0]


def _patient_id(report: _Report) -> str:
    # Never the social security number, which would be written into files of predictions.
    others = (id_ for id_, kind in _identifiers(report, 3, 2, 4) if kind not in ("SS", "SSN"))
    return _record_number(report) or next(others, "")


def _value(report: _Report, key: str, report_id: str) -> str | Unreadable:
    if match := _FIELD.fullmatch(key.upper()):
        return report.value(match[1], *(int(number or 0) for number in match.groups()[1:]))
    match _NAMES[key]:
        case "report_id":
            return report_id
        case "path_report_number":
            return report.number
        case "case_id":
            return _patient_id(report) or report.number or report_id
        case "patient_id":
            return _patient_id(report)
        case "record_number":
            return _record_number(report)
        case "patient_name":
            return " ".join(filter(None, (report.value("PID", 5, at, 1) for at in (2, 3, 1))))
        case "patient_identifiers":
            patient = report.segments.get("PID")
            fields = (patient.values(field) for field in _IDENTIFYING_FIELDS) if patient else ()
            return " ".join(value for values in fields for value in values if value)
        case "specimen_date":
            return iso_date(report.value("OBR", 7, 1) or report.value("SPM", 17, 1, 1))
    return _text(report)


def _messages(path: Path) -> Iterator[tuple[str, Message] | BadRecord]:
    if not path.is_dir():
        require_text(path)
        with open_text(path) as text:
            yield from ((str(path), message) for message in read_messages(text, str(path)))
        return
    for number, file in enumerate(files_in(path), 1):
        if suffix_of(file) in _COMPANIONS:
            continue
        where, is_empty = file_position(path, number), True
        try:
            require_text(file, "the file")
            with open_text(file, called="the file") as text:
                for message in read_messages(text, "the file"):
                    is_empty = False
                    yield where, message
        except UserError as error:
            yield BadRecord(where, str(error))
        else:
            if is_empty:
                yield BadRecord(where, "the file is empty. Get it again, or remove it.")


def read(path: Path, wanted: Wanted) -> Iterator[Record | BadRecord]:
    fields = {key for key in wanted.keys.values() if _FIELD.fullmatch(key.upper())}
    columns = wanted.places(path, [*_STANDARD, *fields], _CURE)
    # Addenda and corrections repeat the number of their report.
    repeats: Counter[str] = Counter()
    has_messages = False
    for item in _messages(path):
        if isinstance(item, BadRecord):
            yield item
            continue
        file, message = item
        has_messages = has_messages or message.number > 0
        place = f"{file}, message {message.number}" if message.number else file
        try:
            reports = _reports(message)
        except _BrokenMessage as fault:
            yield BadRecord(f"{place}, line {message.line}", str(fault))
            continue
        for report in reports:
            id_ = report.number or report.value("MSH", 10)
            repeats[id_] += 1
            id_ += f"#{repeats[id_]}" if id_ and repeats[id_] > 1 else ""
            values = {column: _value(report, wanted.keys[column], id_) for column in columns}
            yield make_record(f"{place}, line {report.segments['OBR'].line}", values, wanted)
    if not has_messages:
        raise UserError(f"{path} holds no HL7 message. Each starts with an MSH segment.")
