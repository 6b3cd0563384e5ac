"""Formats that a registry may have and hpctl does not read, so that a refusal can name them."""

from __future__ import annotations

import re

_EXPORT = "Export its reports as CSV, or as HL7 v2 messages"
_EXTRACT = "Extract its text first"
_UNPACK = "Unpack it, or use gzip"
_AS_CSV = "Export the table as CSV"

FHIR = f"is HL7 FHIR, which hpctl does not read. {_EXPORT}"

_BINARY = {
    rb"\xd0\xcf\x11\xe0": "is an old or password-protected Office file. Save it as xlsx or CSV",
    rb"%PDF-": f"is a PDF. {_EXTRACT}",
    rb"II\*\0|MM\0\*|\x89PNG|\xff\xd8\xff": f"is an image. {_EXTRACT}",
    rb".{128}DICM\x02\0": f"is a DICOM file. {_EXTRACT}",
    rb"BZh[1-9]1AY": f"is compressed with bzip2. {_UNPACK}",
    rb"\xfd7zXZ": f"is compressed with xz. {_UNPACK}",
    rb"\x28\xb5\x2f\xfd": f"is compressed with zstd. {_UNPACK}",
    rb"7z\xbc\xaf": "is a 7-Zip archive. Unpack it",
    rb"Rar!\x1a": "is a RAR archive. Unpack it",
    rb".{257}ustar(\0|  \0)": "is a tar archive. Unpack it",
    rb"SQLite format 3\0": f"is an SQLite database. {_AS_CSV}",
    rb"\0\x01\0\0Standard (Jet|ACE)": f"is an Access database. {_AS_CSV}",
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB": f"is a SAS data set. {_AS_CSV}",
    rb"\$FL[23]@": f"is an SPSS data set. {_AS_CSV}",
    rb"<stata_dta>": f"is a Stata data set. {_AS_CSV}",
    rb"ARROW1\0": "is an Arrow file. Save it as Parquet",
    rb"-----BEGIN PGP MESSAGE": "is encrypted with PGP. Decrypt it",
}
_BY_ROOT = {
    b"clinicaldocument": f"is an HL7 CDA document, which hpctl does not read. {_EXPORT}",
    b"naaccrdictionary": "is a NAACCR XML dictionary, which has no records. Name the data file",
    b"workbook": "is an Excel 2003 XML workbook. Save it as xlsx or CSV",
    b"html": f"is a web page (HTML). {_EXTRACT}, or save its table as CSV",
}
_BY_NAMESPACE = {
    b"http://hl7.org/fhir": FHIR,
    b"urn:hl7-org:v2xml": "is HL7 v2 in its XML encoding. Export it with | between the fields",
    b"urn:ihe:qrph:sdc": f"is an IHE SDC form, which hpctl does not read. {_EXPORT}",
}
_ROOT = re.compile(
    rb"(?:\s*<(?:\?[^>]*|!--(?:(?!-->).)*--|!\w[^>]*)>)*\s*<(?:\w+:)?(\w+)([^>]*)", re.S
)
# The record's type is in column 1 and its version in 17 to 19. Most columns are blank.
_FIXED_WIDTH = re.compile(rb"[ACILMU][\w ]{15}1[0-8]\d[\w ]{20}(?=[^\r\n]* {20})[^\r\n\t]{500}")


def xml_root(start: bytes) -> str | None:
    match = _ROOT.match(start)
    return match[1].decode() if match else None


def binary_complaint(start: bytes) -> str | None:
    """What to say, after its name, of a file that starts with these bytes and is not text."""
    return next((why for mark, why in _BINARY.items() if re.match(mark, start, re.S)), None)


def text_complaint(start: bytes) -> str | None:
    """What to say, after its name, of a text file in a format that is not read."""
    if _FIXED_WIDTH.match(start):
        return "is in NAACCR's fixed-width format. Convert it to NAACCR XML or CSV"
    if start.startswith(b"{\\rtf"):
        return f"is an RTF document. {_EXTRACT}"
    root = _ROOT.match(start)
    if not root or root[1] == b"NaaccrData":
        return None
    by_namespace = (why for name, why in _BY_NAMESPACE.items() if name in root[2])
    return _BY_ROOT.get(root[1].lower()) or next(by_namespace, None)
