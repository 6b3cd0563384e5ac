"""GloVe and word2vec files, text or binary, plain or gzipped."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hpctl.decoding import open_binary, open_text
from hpctl.errors import UserError

Vectors = Iterator[tuple[str, NDArray[np.float32]]]


def binary_shape(path: Path) -> tuple[int, int] | None:
    """The words and dimensions of a binary word2vec file; None for any other file."""
    with open_binary(path) as file:
        header = re.fullmatch(rb"(\d+) (\d+)\s*", file.readline(64))
        if not header:
            return None
        count, dim = map(int, header.groups())
        first = file.readline(1 << 20).split()
    is_text = len(first) == dim + 1 and all(re.fullmatch(rb"[-+.\deE]+", x) for x in first[1:])
    return None if is_text else (count, dim)


def _binary_vectors(path: Path, count: int, dim: int) -> Vectors:
    with open_binary(path) as file:
        file.readline()
        for number in range(1, count + 1):
            word = bytearray()
            while (byte := file.read(1)) not in (b" ", b""):
                word += byte
            if dim > 100_000 or len(vector := file.read(4 * dim)) < 4 * dim:
                raise UserError(f"{path} is a word2vec file that breaks off at word {number}.")
            yield word.decode("utf-8", "replace").strip(), np.frombuffer(vector, "<f4")


def _text_vectors(path: Path) -> Vectors:
    dim = 0
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            fields = line.replace("\t", " ").strip(" \r\n").split(" ")
            is_header = not dim and len(fields) == 2 and all(map(str.isdigit, fields))
            if fields == [""] or is_header:
                continue
            dim = dim or len(fields) - 1
            try:
                if not 0 < dim < len(fields):
                    raise ValueError
                # Counted from the end, since some of GloVe's words hold spaces.
                yield " ".join(fields[:-dim]), np.array(fields[-dim:], np.float32)
            except ValueError:
                raise UserError(
                    f"{path}, line {number} is not a word and its vector, as the first line has "
                    "it. Use a GloVe or word2vec file."
                ) from None


def read_vectors(path: Path) -> Vectors:
    shape = binary_shape(path)
    return _binary_vectors(path, *shape) if shape else _text_vectors(path)
