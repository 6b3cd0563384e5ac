import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpctl.corpus.annotated import read_conll
from hpctl.errors import UserError


def read(folder, content):
    (folder / "set.conll").write_bytes(content.encode())
    return list(read_conll(folder / "set.conll"))


def tags(runs, scheme):
    above = None
    for kind, length in runs:
        places = {
            "IOB1": ("B" if kind == above else "I") + "I" * (length - 1),
            "IOB2": "B" + "I" * (length - 1),
            "BIOES": "S" if length == 1 else "B" + "I" * (length - 2) + "E",
            "BILOU": "U" if length == 1 else "B" + "I" * (length - 2) + "L",
        }[scheme]
        yield from (f"{place}-{kind}" if kind else "O" for place in places)
        above = kind


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(["", "A", "x-y"]), st.integers(1, 3)), min_size=1))
def test_every_scheme_gives_the_same_spans(tmp_path_factory, runs):
    expected, at = [], 0
    for kind, length in runs:
        expected += [(at, at + 2 * length - 1, kind)] if kind else []
        at += 2 * length
    folder = tmp_path_factory.mktemp("conll")
    for scheme in ("IOB1", "IOB2", "BIOES", "BILOU"):
        (report,) = read(folder, "".join(f"癌\t{tag}\n" for tag in tags(runs, scheme)))
        assert (list(report.spans), report.changes) == (expected, {})


@pytest.mark.parametrize(("gap", "end"), [("\t", "\n"), (" ", "\r\n"), ("  ", " \r")])
def test_reports_comments_and_columns(tmp_path, gap, end):
    lines = ["# text = blood group O", "-DOCSTART-|O", "", "#|SYM|O", "2|CD|B-N", "", "", "# a b"]
    lines += ["no|DT|O", "-DOCSTART-|-X-|O", "end|NN|B-N"]
    first, second = read(tmp_path, "\ufeff" + end.join(lines).replace("|", gap))
    assert (first.id, first.text, first.spans) == ("set-1", "# 2\nno", ((2, 3, "N"),))
    assert first.sentences == [[(0, 1), (2, 3)], [(4, 6)]]
    assert (second.id, second.where) == ("set-2", f"{tmp_path / 'set.conll'}, line 11")


def test_without_marks_each_sentence_is_a_report(tmp_path):
    path = tmp_path / "train.tsv.gz"
    path.write_bytes(gzip.compress(b"a\tB-X\n\nb\tI-X\n"))
    assert [(r.id, r.spans, sum(r.changes.values())) for r in read_conll(path)] == [
        ("train-1", ((0, 1, "X"),), 0),
        ("train-2", ((0, 1, "X"),), 1),
    ]


@pytest.mark.parametrize(
    "content",
    [
        *["a O\nSmith", "a O\nb Smith", "a O\nSmith B-", "a O\nb X-Smith", "a O\n# Smith"],
        *["a O\nJo Smith O", "a\tO\n#\tSmith", "a O\nb E-Smith", "a B-X\nb O\n\nc S-X"],
        *["a B-X\nb E-Smith", "a S-X\nb B-X", "a S-X\nb I-X\nc E-X"],
    ],
)
def test_a_bad_line_is_named_and_not_quoted(tmp_path, content):
    with pytest.raises(UserError, match=r"set\.conll, line 2: ") as error:
        read(tmp_path, content)
    assert "Smith" not in str(error.value).replace(str(tmp_path), "")


def test_an_empty_file(tmp_path):
    with pytest.raises(UserError, match="no tokens"):
        read(tmp_path, "# nothing\n\n")
