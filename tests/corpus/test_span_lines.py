import json

import pytest

from hpctl.corpus.annotated import read_span_lines
from hpctl.errors import UserError

GOOD = {"id": "r1", "text": "😀 Smith G2", "spans": []}


def read(folder, *records, id_field=None):
    lines = [r if isinstance(r, str) else json.dumps(r) for r in records]
    (folder / "r.jsonl").write_bytes(("\ufeff" + "\r\n".join(lines)).encode())
    return list(read_span_lines(folder / "r.jsonl", id_field, "text"))


@pytest.mark.parametrize(
    "fields",
    [
        {"spans": [{"start": 8, "end": 10, "type": "G", "text": "G2"}]},
        {"spans": [{"start": 9, "end": 11, "type": "G", "text": "G2"}]},  # in UTF-16
        {"Spans": [{"Start": "8", "End": 10.0, "Label": "G"}], "label": "colon"},
        {"entities": [{"start_offset": 8, "end_offset": 10, "label": "G"}]},
        {"label": [[8, 10, "G"]]},
        {"labels": [[8, 10, "G"]], "spans": None},
    ],
)
def test_ways_to_write_a_span(tmp_path, fields):
    (report,) = read(tmp_path, {"id": 7, "text": GOOD["text"], **fields})
    assert (report.id, report.spans) == ("7", ((8, 10, "G"),))


def test_ids_and_cells(tmp_path):
    record = {**GOOD, "report_id": "a", "case": 12, "ok": True, "split": float("nan"), "meta": {}}
    (report,) = read(tmp_path, "", record)
    assert (report.id, report.cells) == ("a", {"id": "r1", "case": "12", "ok": "true", "split": ""})
    assert report.where.endswith("line 2")
    assert read(tmp_path, record, id_field="case")[0].id == "12"


def test_half_a_surrogate_pair_keeps_its_place(tmp_path):
    (report,) = read(tmp_path, {**GOOD, "text": "\ud83d G2", "spans": [[2, 4, "G", "G2"]]})
    assert report.text == "\ufffd G2"


@pytest.mark.parametrize(
    "record",
    [
        '{"text": "Smith',
        '["Smith"]',
        {"id": "Smith", "text": "Smith"},
        {"text": "Smith", "spans": []},
        {**GOOD, "id": " "},
        {**GOOD, "text": None},
        {**GOOD, "spans": [{"start": 0, "end": 5, "type": "A", "text": "Smith"}]},
        *({**GOOD, "spans": [s]} for s in ([8, 11, "A"], [-1, 2, "A"], [2, 2, "A"], "Smith")),
        *({**GOOD, "spans": [s]} for s in ([0.5, 2, "A"], [True, 2, "A"], [0, 2, ""], [0, 2])),
    ],
)
def test_a_bad_line_is_named_and_not_quoted(tmp_path, record):
    with pytest.raises(UserError, match=r"r\.jsonl, line 2") as error:
        read(tmp_path, GOOD, record)
    assert "Smith" not in str(error.value).replace(str(tmp_path), "")
