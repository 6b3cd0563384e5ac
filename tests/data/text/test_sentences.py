import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpctl.data.text.sentences import MAX_SENTENCE_TOKENS, split_sentences, token_form

PIECES = [
    *"aAxX13./:!) \n\t\x1c\xa0\u0301\u200d癌。😀",
    "pT3",
    "N0",
    "Dr",
    "word " * 9,
    "WORD " * 9,
]
TEXTS = st.text() | st.lists(st.sampled_from(PIECES), max_size=30).map("".join)
LONG = "The specimen is a segment of colon with an invasive"


def words(text):
    return [[text[start:end] for start, end in sentence] for sentence in split_sentences(text)]


@pytest.mark.parametrize(
    "cut",
    [
        *["yp|T3|N1b|M0", "p|T3", "p|N0", "p|Tis", "p|NX", "P|T2A", "p|NO", "p|MO", "p|t3"],
        *["p|T2|p|N0|c|M0", "T2c|N0|Mx", "p|Tlb|NX|MX|G2", "p|T2|N1a|L0|V0|R0", "rp|T1mi", "P|NX"],
        *["3|/|17", "2.5|cm", "2.5|x|1.0|x|3", "2|cm|x|3|cm", "size|2.5|cm", "(|G2|)"],
        *["大|腸|癌|p|T3", "대|장|암", "\u304b\u3099|ん", "cafe\u0301|,", "कैंसर"],
        *["\uff50|\uff34\uff13", "\uff12\uff0e\uff15|cm"],
    ],
)
def test_tokens(cut):
    assert words(cut.replace("|", "")) == [cut.split("|")]


def test_ordinary_words_stay_whole():
    text = "pt cat ant PTEN CT amx AMX PNI CTA PTX Toni TIMO no NOT cm2 G2 HER2 TAL1 pTNM"
    assert words(text) == [text.split()]


@pytest.mark.parametrize(
    "cut",
    [
        "It is 2.5 cm. |Margins free! |Nodes? |None.",
        "Seen by Dr. J. Lee, e.g. Block no. 3, approx. 2 cm. |Invasion: no. |Done",
        '(See "comment.") |pT3 N0. |pMX',
        "1. Colon. |2. Rectum\n|A. Node",
        "carcinoma of the. left lobe",
        "「腺癌。」|転移なし。|以上",
        "Size: 2 cm\n|grade 2\n\n|Nodes",
        f"{LONG}\ncarcinoma",
        f"{LONG} 3.0 x \n0.7 cm",
        f"{LONG.upper()}\nCARCINOMA",
        f"{LONG.upper()}\n|GRADE: 2",
        f"{LONG}\n|2. Rectum",
        f"{LONG}\n|ypT3",
        f"{LONG}\n\n|carcinoma",
    ],
)
def test_sentences(cut):
    found = ["".join(sentence) for sentence in words(cut.replace("|", ""))]
    assert found == ["".join(sentence.split()) for sentence in cut.split("|")]


def test_a_long_sentence_is_cut_at_a_space():
    sentences = words("3/17 " * 300)
    assert max(map(len, sentences)) <= MAX_SENTENCE_TOKENS
    assert all(sentence[0] == "3" for sentence in sentences)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(TEXTS)
def test_tokens_cover_the_text_whatever_its_line_ends(text):
    sentences = split_sentences(text)
    covered = [at for sentence in sentences for token in sentence for at in range(*token)]
    assert covered == [at for at, character in enumerate(text) if not character.isspace()]
    assert all(sentences)
    text = text.replace("\r", "")
    assert words(text.replace("\n", "\r\n")) == words(text)


@pytest.mark.parametrize("piece", [".", ". ", "1", "a1", "pT1", "1.", " ", "\n", "\u0301", "G1"])
def test_time_is_linear(piece):
    start = time.process_time()
    split_sentences("pT1" + piece * 15_000 + "!")
    assert time.process_time() - start < 1


def test_token_form_hides_every_digit_and_keeps_case():
    given = ["S19-1204", "\uff34\uff13", "\u0663", "cm\xb2", "Ade\u0301no"]
    assert list(map(token_form, given)) == ["S00-0000", "T0", "0", "cm0", "Ad\xe9no"]
