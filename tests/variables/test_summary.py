import re

import pytest

from hpctl.spans import Span
from hpctl.variables import VARIABLES, report_values


def values_of(marked, confidences=None):
    """The filled values of a text whose spans are written [TYPE words]."""
    text, spans = "", []
    for plain, variable, words in re.findall(r"([^\[]*)(?:\[(\w+) ([^\]]*)\])?", marked):
        text += plain
        if variable:
            spans.append(Span(len(text), len(text) + len(words), variable))
        text += words
    values = report_values(text, spans, confidences)
    assert tuple(values) == VARIABLES
    return {variable: value for variable, value in values.items() if value}


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("Nothing [Disease here] or [T there].", {}),
        (
            "[SC c][T T4][N N2] then [SC yp][T T2] [N N0] [SC c][M M0]",
            {"SC": "yp", "T": "T2", "N": "N0", "M": "M0"},
        ),
        ("[SC c][T T3]", {"SC": "c", "T": "T3"}),
        ("[T T3] [SC c][M M0]", {"T": "T3", "M": "M0"}),
        ("[T cT4] but [T ypT2]", {"SC": "yp", "T": "T2"}),
        ("[T pT 3]", {"SC": "p", "T": "T3"}),
        ("p[T T2] and the old [T T3]", {"T": "T2"}),
        ("p[T T3], p[T T3] or p[T T3a]", {"T": "T3a"}),
        ("p[T Tis], p[T Tis] and p[T T1]", {"T": "T1"}),
        ("[T T1] [T T2] [T T3]", {}),
        ("p[N NX], later [N N1]", {"N": "N1"}),
        ("[N N0] ([N N1] would be one node)", {"N": "N0"}),
        ("[TS 1.2 cm] and [TS 9 mm]", {"TS": "12"}),
        ("[TS 2.5] cm", {"TS": "25"}),
        ("[G high grade], [G G2] and [G G3]", {"G": "G3"}),
        ("[H Adenoca], [H mucinous adenocarcinoma]", {"H": "mucinous adenocarcinoma"}),
    ],
)
def test_several_mentions_make_one_value(marked, expected):
    assert values_of(marked) == expected


@pytest.mark.parametrize(
    ("marked", "positive", "examined"),
    [
        ("Left [PN 1]/[NE 5]. Right [PN 2]/[NE 7].", "3", "12"),
        ("Left [PN 1]/[NE 1]. Right [PN 1]/[NE 1].", "2", "2"),
        ("[PN Two] of [NE nine] nodes ([PN 2]/[NE 9]).", "2", "9"),
        ("[NE One] node, benign ([PN 0]/[NE 1]). Apex [PN 1]/[NE 4].", "1", "5"),
        ("Left [PN 1]/[NE 5]. Right [PN 2]/[NE 7]. Nodes [PN 3]/[NE 12].", "3", "12"),
        ("Left [PN 1]/[NE 5]. Number examined: [NE 14]. Number involved: [PN 3].", "3", "14"),
        ("[PN 9] of [NE 2]", None, None),
    ],
)
def test_stations_add_up_unless_a_total_is_stated(marked, positive, examined):
    values = values_of(marked)
    assert (values.get("PN"), values.get("NE")) == (positive, examined)


def test_clear_nodes_make_n0_only_without_a_code():
    assert values_of("[PN 0]/[NE 17]")["N"] == "N0"
    assert values_of("[PN 0]/[NE 17], p[N N1c]")["N"] == "N1c"
    assert "N" not in values_of("[PN 0]/[NE 0]")
    assert "N" not in values_of("[PN 2]/[NE 17]")


def test_confidence_settles_a_conflict():
    assert values_of("[N N0] or [N N1]", [0.6, 0.9]) == {"N": "N1"}
    assert values_of("[T T2] or [T T4]", [0.99, 0.3]) == {"T": "T2"}
