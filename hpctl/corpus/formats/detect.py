"""Telling a format from a file's first bytes and, failing that, its name."""

from __future__ import annotations

import re
from pathlib import Path

from hpctl.corpus.formats.listing import file_position, files_in, suffix_of
from hpctl.decoding import open_binary, open_text
from hpctl.errors import UserError

BARDI_TOKENS = "id_to_token.json"
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")

_BINARY_FORMATS = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx"}
_UNREAD = {
    b"\xd0\xcf\x11\xe0": "is an old or password-protected Office file. Save it as xlsx or CSV",
    b"%PDF-": "is a PDF. Extract its text first",
    b"BZh91AY": "is compressed with bzip2. Unpack it, or use gzip",
    b"\xfd7zXZ": "is compressed with xz. Unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd. Unpack it, or use gzip",
}
_HL7 = re.compile(r"(?:\A|[\r\n\x0b])[ \t\ufeff]*(?:MSH|FHS|BHS)([^\w\s])[^\w\s]{2,5}(?:\1|[\r\n])")
_XML = re.compile(r"[\s\ufeff]*<(\?xml|!--|!DOCTYPE|(\w+:)?NaaccrData)")
_JSON = re.compile(r'[\s\ufeff]*(\[\s*)?\{\s*"')
_BY_SUFFIX = {
    **dict.fromkeys(PARQUET_SUFFIXES, "parquet"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    ".xml": "naaccr-xml",
    ".hl7": "hl7",
}
_FILES_SAMPLED = 5


def _binary_format(path: Path, called: str | None = None) -> str | None:
    with open_binary(path, called=called) as file:
        start = file.read(8)
    for mark, complaint in _UNREAD.items():
        if start.startswith(mark):
            raise UserError(f"{called or path} {complaint}.")
    return _BINARY_FORMATS.get(start[:4])


def require_text(path: Path, called: str | None = None) -> None:
    if format := _binary_format(path, called):
        raise UserError(
            f"{called or path} looks like {format}, not text. Give it that format, or save it as "
            "text."
        )


def _text_format(path: Path, called: str | None = None) -> str | None:
    with open_text(path, called=called) as file:
        start = file.read(4096)
    if _XML.match(start):
        return "naaccr-xml"
    if _JSON.match(start):
        return "jsonl"
    # A table may hold whole messages in its cells.
    return "hl7" if _HL7.search(start) and suffix_of(path) not in (".csv", ".tsv") else None


def _folder_format(folder: Path) -> str:
    files = files_in(folder)
    suffixes = set(map(suffix_of, files))
    if (folder / BARDI_TOKENS).exists():
        return "bardi"
    if ".hl7" in suffixes:
        return "hl7"
    for number, file in enumerate(files[:_FILES_SAMPLED], 1):
        try:
            if _text_format(file, file_position(folder, number)) == "hl7":
                return "hl7"
        except UserError:
            continue  # the reader reports it as a bad record
    if suffixes.intersection(PARQUET_SUFFIXES):
        if sum(suffix_of(file) == ".txt" for file in files) > 1:
            raise UserError(f"{folder} holds both Parquet and .txt files. Name its format.")
        return "parquet"
    return "folder"


def detect_format(path: Path) -> str:
    if path.is_dir():
        return _folder_format(path)
    format = _binary_format(path) or _text_format(path) or _BY_SUFFIX.get(suffix_of(path), "csv")
    # Read as plain Parquet, BARDI's label ids would pass for labels.
    return "bardi" if format == "parquet" and (path.parent / BARDI_TOKENS).exists() else format
