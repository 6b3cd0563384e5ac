import numpy as np
import pytest

from hpctl.data.text.vector_files import read_vectors
from hpctl.errors import UserError


def read(folder, content):
    (folder / "words.vec").write_bytes(content)
    return [(word, vector.tolist()) for word, vector in read_vectors(folder / "words.vec")]


@pytest.mark.parametrize("header", ["", "4 3\n", "4 3\r\n\r\n", "\ufeff4 3\n"])
@pytest.mark.parametrize("first", ["tumor", "lymph node", "level 2", "17", "\xa0", "", " "])
def test_text_with_any_first_word(tmp_path, header, first):
    words = [first, "colon", "", "node"]
    content = header + "".join(f"{word} 0.125 -2 3e0 \n" for word in words)
    expected = [(word, [0.125, -2, 3]) for word in words if word.strip(" ")]
    assert read(tmp_path, content.encode()) == expected


@pytest.mark.parametrize("end", [b"", b"\n"])
def test_binary_is_never_taken_for_text(tmp_path, end):
    random = np.random.default_rng(0)
    for _ in range(200):
        vectors = random.normal(size=(3, 4)).astype("<f4")
        rows = zip(("</s>", "", "7"), vectors, strict=True)
        content = b"3 4\n" + b"".join(f"{w} ".encode() + v.tobytes() + end for w, v in rows)
        assert read(tmp_path, content) == [("</s>", [*vectors[0]]), ("7", [*vectors[2]])]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"2 3\ntumor 0.125 0.25\ncolon 0.125 0.25\n", "line 2"),
        (b"2 3\ntumor 0,125 0,25 0,5\ncolon 0,125 0,25 0,5\n", "line 2"),
        (b"tumor 0.1 0.2\ncolon 0.1 0.2 0.3\n", "line 2"),
        (b"tumor 0.1 0.2\n17 0.1\n", "line 2"),
        (b"\xba\x16\x4f\x2f\x0c\0\0\0", "fastText model"),
        (b"\x80\x04\x95", "save_word2vec_format"),
    ],
)
def test_what_is_not_vectors_is_refused(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, content)
