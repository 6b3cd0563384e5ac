"""Reports with spans, from BRAT standoff, CoNLL and JSON Lines."""

from hpctl.corpus.annotated.brat import read_brat, write_brat
from hpctl.corpus.annotated.conll import read_conll
from hpctl.corpus.annotated.record import Annotated
from hpctl.corpus.annotated.span_lines import read_span_lines

__all__ = ["Annotated", "read_brat", "read_conll", "read_span_lines", "write_brat"]
