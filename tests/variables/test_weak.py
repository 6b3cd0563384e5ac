import time
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpctl.variables import VARIABLES, doubtful, report_values, weak_spans

STAGE = {"T": "T3", "N": "N1", "M": "MX"}
NODES = {"NE": "17.0", "PN": "3"}
TUMOUR = {"TS": "25", "H": "Adenocarcinoma, NOS", "G": "G2"}
KNOWN = {"SC": "p", **STAGE, **NODES, **TUMOUR}


def labels(text, known):
    spans, _ = weak_spans(text, known)
    return " ".join(f"{variable}={text[start:end]}" for start, end, variable in spans)


def doubts(text, known):
    return [text[start:end] for start, end in doubtful(text, known, weak_spans(text, known)[0])]


@pytest.mark.parametrize(
    ("text", "known", "expected"),
    [
        ("The tumor is T3.", STAGE, "T=T3"),
        ("T3N1MX", STAGE, "T=T3 N=N1 M=MX"),
        ("ypT3aN1bMx", STAGE, "SC=yp T=T3a N=N1b M=Mx"),
        ("pT 3, pNl", STAGE, "T=pT 3 SC=p N=Nl"),
        ("pT: 3", STAGE, "T=pT: 3"),
        ("Regional lymph nodes (pN): 1 of 9", STAGE, ""),
        ("Primary tumor (pT): pT3", STAGE, "SC=p T=T3"),
        ("pTlcNOMO", {"T": "T1", "N": "N0 (i-)", "M": "M0"}, "SC=p T=Tlc N=NO M=MO"),
        ("Regional lymph nodes (N): NO.", {"N": "N0"}, "N=NO"),
        ("pT2 pN1", STAGE, "SC=p N=N1"),
        ("Nodes (3/17).", NODES, "PN=3 NE=17"),
        ("Three (3) out of seventeen pelvic lymph nodes", NODES, "PN=Three NE=seventeen"),
        ("Nodes. Number examined: 17. Number involved: 3.", NODES, "NE=17 PN=3"),
        ("Left nodes 1/9. Right nodes 2/8.", NODES, "PN=1 NE=9 PN=2 NE=8"),
        ("Tumor of 2.5 x 1 cm, 2.5 cm from the margin.", TUMOUR, "TS=2.5 x 1 cm"),
        ("Mod diff adenocarcinoma", TUMOUR, "G=Mod diff H=adenocarcinoma"),
    ],
)
def test_stated_values_are_found(text, known, expected):
    assert labels(text, known) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Submitted in cassettes T1 and N1.",
        "T1-T3: tumor. N0-N3: fat.",
        "NO TUMOR. No evidence. TO NO AVAIL. Carcinoma, NOS. WT1 is negative.",
        "Lymph nodes received on 3/17, signed 3/17/2009. Page 3 of 17.",
        "A 17 cm segment with 3 polyps, seen 3/17.",
        "The specimen measures 2.5 cm. Block G2.",
        "Negative for adenocarcinoma.",
    ],
)
def test_lookalikes_are_neither_labelled_nor_doubted(text):
    known = {**KNOWN, "T": "T1", "N": "N0"}
    assert labels(text, known) == labels(text, KNOWN) == ""
    assert doubts(text, {variable: "" for variable in VARIABLES if variable != "H"}) == []


def test_the_word_no_after_a_stage_is_not_n0():
    assert labels("pT3. No vascular invasion.", {"N": "N0"}) == ""


def test_outcomes():
    _, outcomes = weak_spans("ypT3 pN2", {"SC": "rp", "T": "T3", "N": "N1", "M": ""})
    assert outcomes == {"SC": "not found", "T": "found", "N": "not found", "M": "unknown"}


def test_unknown_and_contradicted_mentions_are_doubtful():
    text = "pT3 N2 MX, 3/17 nodes. Tumor size 4 cm, grade 3."
    assert doubts(text, {"T": "T3", "N": "N1", "M": ""}) == ["N2", "MX"]
    assert doubts(text, {"NE": "17", "PN": "", "TS": "25", "G": "G3"}) == ["3", "4 cm"]


WORDS = ("p", "y", "T3", "N1", "NO", "MX", "3", "17", "/", " ", ". ", " of ", " nodes", "tumor ")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from((*WORDS, "2.5 cm", "G2", "\u0130", "\u017fix")), max_size=25))
def test_spans_and_doubts_never_overlap(words):
    text = "".join(words)
    spans, _ = weak_spans(text, KNOWN)
    assert spans == sorted(spans)
    stretches = sorted([span[:2] for span in spans] + doubtful(text, KNOWN, spans))
    assert all(0 <= start < end <= len(text) for start, end in stretches)
    assert all(first[1] <= second[0] for first, second in pairwise(stretches))
    assert tuple(report_values(text, spans)) == VARIABLES


@pytest.mark.parametrize("unit", [" ", "1", "a", "pT3N1", "1 x ", "no ", "3/17 nodes "])
def test_long_repetitive_text_takes_no_quadratic_time(unit):
    text = unit * (8_000 // len(unit))
    started = time.process_time()
    spans, _ = weak_spans(text, KNOWN)
    doubtful(text, KNOWN, [])
    report_values(text, spans)
    assert time.process_time() - started < 1
