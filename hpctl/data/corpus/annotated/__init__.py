"""Reports with spans, from BRAT standoff, CoNLL and JSON."""

from hpctl.data.corpus.annotated.brat import read_brat, write_brat
from hpctl.data.corpus.annotated.conll import read_conll
from hpctl.data.corpus.annotated.files import read_annotated
from hpctl.data.corpus.annotated.record import Annotated
from hpctl.data.corpus.annotated.span_lines import read_span_lines

__all__ = [
    "Annotated",
    "read_annotated",
    "read_brat",
    "read_conll",
    "read_span_lines",
    "write_brat",
]
