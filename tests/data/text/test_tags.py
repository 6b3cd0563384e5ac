import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpctl.data.text.sentences import split_sentences
from hpctl.data.text.tags import align, spans_of, tags_of
from hpctl.spans import Span

TEXT = "big red cell tumour\nGrade two"


@pytest.mark.parametrize(
    ("spans", "kept", "changes"),
    [
        ([(0, 3, "A"), (4, 7, "A")], [(0, 3, "A"), (4, 7, "A")], []),
        ([(3, 8, "A")], [(4, 7, "A")], ["spans trimmed of white space"]),
        ([(3, 4, "A")], [], ["blank spans dropped"]),
        ([(5, 10, "A")], [(4, 12, "A")], ["mid-token spans widened"]),
        ([(0, 3, "A"), (0, 3, "A")], [(0, 3, "A")], ["duplicate spans dropped"]),
        ([(5, 7, "A"), (0, 12, "B")], [(0, 12, "B")], ["nested spans dropped"]),
        ([(0, 3, "B"), (0, 3, "A")], [(0, 3, "A")], ["nested spans dropped"]),
        ([(0, 7, "A"), (4, 12, "B")], [(4, 12, "B")], ["overlapping spans dropped"]),
        ([(20, 29, "A"), (13, 19, "B")], [(13, 19, "B"), (20, 29, "A")], []),
        ([(13, 25, "A")], [(13, 25, "A")], ["sentence breaks inside spans removed"]),
    ],
)
def test_the_rule(spans, kept, changes):
    _, found, counted = align(split_sentences(TEXT), [Span(*span) for span in spans])
    assert (found, counted) == (kept, dict.fromkeys(changes, 1))


def test_the_earliest_of_equals_is_kept():
    spans = [Span(2, 5, "A"), Span(0, 3, "B")]
    assert align(split_sentences("a b c"), spans)[1] == [Span(0, 3, "B")]


@settings(derandomize=True, deadline=None)
@given(
    st.text(st.characters() | st.sampled_from(" \n."), min_size=10, max_size=30),
    st.lists(st.builds(Span, st.integers(0, 15), st.integers(5, 30), st.sampled_from("AB"))),
)
def test_aligned_spans_survive_tagging_and_every_loss_is_counted(text, spans):
    sentences, kept, changes = align(split_sentences(text), spans)
    assert [span for s in sentences for span in spans_of(s, tags_of(s, kept))] == kept
    assert len(kept) + sum(n for name, n in changes.items() if "dropped" in name) == len(spans)
    assert align(split_sentences(text), spans[::-1]) == (sentences, kept, changes)
    assert align(sentences, kept) == (sentences, kept, {})


def test_tags_are_read_as_strict_seqeval_reads_them():
    scheme = pytest.importorskip("seqeval.scheme")
    dice = random.Random(0)
    tokens = [(at, at + 1) for at in range(8)]
    for _ in range(300):
        tags = dice.choices(["O", "B-A", "I-A", "B-x-y", "I-x-y"], k=8)
        (entities,) = scheme.Entities([tags], scheme.IOB2).entities
        assert spans_of(tokens, tags) == [(e.start, e.end, e.tag) for e in entities]
