"""What the predictors of both models share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

import torch

from hpctl.corpus.formats import MAX_REPORT_CHARACTERS
from hpctl.errors import UserError
from hpctl.models.base import Model
from hpctl.models.tfidf_svm import TfidfSVM

Item = TypeVar("Item")

# Fixed, so that the rounding of an answer does not depend on the rank count. Large, since the more
# reports share a batch, the more of their words they share.
REPORTS_AT_ONCE = 512


def in_batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    stream = iter(items)
    while batch := list(islice(stream, REPORTS_AT_ONCE)):
        yield batch


def checked_texts(texts: Iterable[object]) -> Iterator[str]:
    """None and NaN, which is how tables hold an empty cell, are empty reports."""
    if isinstance(texts, str | bytes):
        raise UserError("predict takes a list of reports. For one, write predict([text]).")
    for place, text in enumerate(texts):
        if text is None or (isinstance(text, float) and math.isnan(text)):
            yield ""
        elif not isinstance(text, str):
            raise UserError(f"Report {place} is a {type(text).__name__}. Give each as a str.")
        elif len(text) > MAX_REPORT_CHARACTERS:
            raise UserError(
                f"Report {place} is over the limit of {MAX_REPORT_CHARACTERS:,} characters."
            )
        else:
            yield text


@contextmanager
def on_threads(model: Model | TfidfSVM, threads: int) -> Iterator[None]:
    """The caller's own setting for torch is put back."""
    before = torch.get_num_threads()
    model.use_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)
