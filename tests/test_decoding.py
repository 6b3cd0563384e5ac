import gzip

import pytest

from hpctl.decoding import decode, open_text
from hpctl.errors import UserError

REPORT = 'report_id,text\n1,"Left breast: invasive ductal carcinoma, grade 2. {}"\n'
PLAIN = "2,Right lung: adenocarcinoma.\n" * 10_000
WESTERN = [
    *("", "é", "José Muñoz", "MÜLLER", "Søren Kjær", "Conceição", "patient\u2019s “clear” margin"),
    *(
        "3 µm",
        "3\xa0µm",
        "5 \xd7 3 cm²",
        "37°C ± 2",
        "¼ of it",
        "Ki-67®",
        "\xa0\xa0\xa0x",
        "•• one ·",
        "3\xd72\xd71 cm",
        "treatment-naïve",
        "Ø 3 mm",
        "patient\xb4s",
    ),
]
OTHERS = [
    ("王小明 左側乳房浸潤性乳管癌", "big5"),
    ("山田太郎", "shift_jis"),
    ("左乳房の浸潤性乳管癌", "iso2022_jp"),
    ("张伟", "gbk"),
    ("김민수", "cp949"),
    ("Łódź: rak naciekający", "cp1250"),
    ("Michał", "cp1250"),
    ("Dvořák", "cp1250"),
    ("Wiśniewski", "iso8859-2"),
    ("Иванов", "cp1251"),
    ("Müller", "cp850"),
]


@pytest.fixture
def read(tmp_path):
    def read(data, encoding=None):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
        path.write_bytes(data)
        with open_text(path, encoding=encoding) as file:
            return file.read()

    return read


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_unicode_and_windows_1252_need_no_name(encoding, read):
    for text in map(REPORT.format, WESTERN):
        assert read(text.encode(encoding)) == decode(text.encode(encoding)) == text
        assert read((PLAIN + text).encode(encoding)) == PLAIN + text


@pytest.mark.parametrize(("words", "encoding"), OTHERS)
def test_others_are_refused_until_named(words, encoding, read):
    for text in (REPORT.format(words), PLAIN + REPORT.format(words) + PLAIN):
        data = text.encode(encoding)
        assert read(gzip.compress(data), encoding) == decode(data, encoding) == text
        for reader in (read, decode):
            with pytest.raises(UserError, match=r"data\.encoding or --encoding"):
                reader(data)


def test_a_character_that_spans_two_blocks(read):
    for padding in range(65_533, 65_537):
        assert read(("a" * padding + "癌").encode())[-2:] == "a癌"


@pytest.mark.parametrize("encodings", [("utf-8", "cp1252"), ("cp1252", "utf-8")])
def test_a_file_joined_from_two_encodings_is_refused(encodings, read):
    with pytest.raises(UserError, match="Save it as UTF-8"):
        read(b"".join(REPORT.format("José Müller").encode(each) for each in encodings))


def test_a_byte_order_mark_outranks_the_name(read):
    assert read("é".encode("utf-8-sig"), "big5") == read("é".encode("utf-16"), "big5") == "é"


def test_a_wrong_name_is_refused_without_the_text(read):
    with pytest.raises(UserError, match="not all valid utf-8") as caught:
        read("Müller".encode("cp1252"), "utf-8")
    assert "ller" not in str(caught.value)


def test_a_declaration_counts_unless_the_text_is_utf_8(tmp_path):
    text = PLAIN + "żołądka"
    for encoding in ("iso8859-2", "utf-8"):
        path = tmp_path / encoding
        path.write_bytes(text.encode(encoding))
        with open_text(path, declared="iso8859-2") as file:
            assert file.read() == text


def test_utf_8_whose_bytes_are_all_common_in_windows_1252():
    for text in ("\uff15", "\u05e0", "\u0635"):
        assert decode(text.encode()) == text
