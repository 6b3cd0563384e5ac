import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpctl.errors import UserError
from hpctl.variables import VARIABLES, main_category, read_value

READINGS = {
    "SC": {"p": "p", "YP": "yp", "y p": "yp", "rp": "rp", "a": "a", "c": "c", "q": None},
    "T": {
        **dict.fromkeys(("T3", "pT3", "T 3", "ypT3N1M0", "pT: 3", "t3", "3"), "T3"),
        **{"3a": "T3a", "Tl": "T1", "pTlbl": "T1b1", "T1B": "T1b", "pTis": "Tis", "Ta": "Ta"},
        **{"Tx": "TX", "T1mic": "T1mi", "T2 and": "T2", "T2c": "T2c", "T2cN0": "T2c"},
        **dict.fromkeys(("T5", "T17", "N1", "Tumor", "[Not Available]")),
    },
    "N": {
        **dict.fromkeys(("N0", "NO", "No", "pN O", "N0 (i-)", "N0(sn)"), "N0"),
        **{"N1mi": "N1mi", "Nl": "N1", "N1M0": "N1", "N4": None, "None": None, "NOS": None},
    },
    "M": {"cM0 (i+)": "M0", "MO": "M0", "Mx": "MX", "M1a": "M1a", "M2": None},
    "NE": {
        **dict.fromkeys(("17", "17.0", "017", "Seventeen", "17 nodes", "3/17"), "17"),
        **{"ninety-nine": "99", "TWENTY ONE": "21", "sixty": "60"},
        **dict.fromkeys(("2.5", "-1", "negative", "nan")),
    },
    "PN": {**dict.fromkeys(("0", "O", "no", "None", "negative", "zero"), "0"), "3/17": "3"},
    "TS": {
        **dict.fromkeys(("2.5 cm", "2,5cm", "25 mm", "25", "25.0", "1.0x2.5 x 2 CM"), "25"),
        **{"8 mm x 1.1 cm": "11", ".7 cm": "7", "0.35 cm": "3.5", "10 cm": "100", "big": None},
    },
    "G": {
        **dict.fromkeys(("G2", "2", "II", "grade II/III", "Grade: 2 of 3", "mod diff"), "G2"),
        **dict.fromkeys(("G2-3", "moderately to poorly differentiated", "high grade (G3)"), "G3"),
        **{"well-differentiated": "G1", "undifferentiated": "G4", "grade IV": "G4", "GX": "GX"},
        **{"Low Grade": "low", "high-grade": "high", "GB": None, "grade": None},
    },
    "H": {
        " Adenocarcinoma,\nNOS": "adenocarcinoma",
        "Signet-ring cell ca.": "signet ring cell carcinoma",
        "--": None,
    },
}


@pytest.mark.parametrize("variable", VARIABLES)
def test_readings(variable):
    assert {text: read_value(variable, text) for text in READINGS[variable]} == READINGS[variable]
    assert read_value(variable, " ") is None


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from("TNMGpcixabOl0123 .,/-m\u0130\u0663"), max_size=7).map("".join))
def test_a_value_reads_as_itself(text):
    for variable in VARIABLES:
        value = read_value(variable, text)
        assert value is None or read_value(variable, value) == value


def test_main_category():
    values = ("T3a", "T1b1", "N1mi", "Tis", "Ta", "NX", "170", "")
    assert [*map(main_category, values)] == ["T3", "T1", "N1", "Tis", "Ta", "NX", "170", ""]


def test_an_unknown_variable_is_named_and_the_text_is_not():
    with pytest.raises(UserError, match="Did you mean 'TS'") as error:
        read_value("ts", "secret")
    assert "secret" not in str(error.value)
