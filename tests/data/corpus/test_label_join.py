"""Giving HL7's reports the labels of the right patient."""

import pytest

from hpctl.config.load import load_config
from hpctl.data.corpus import labels
from hpctl.data.corpus.reports import Report, read_reports
from hpctl.data.corpus.sources import sources_of
from hpctl.errors import UserError
from tests.messages import message, naaccr, obx, pid


@pytest.fixture
def join(config, tmp_path):
    def join(reports, coded, **data):
        (tmp_path / "reports").write_text(reports)
        (tmp_path / "labels").write_text(coded)
        files = {"reports": tmp_path / "reports", "labels": {"file": tmp_path / "labels"}}
        data = load_config(config, {"data": {**files, "tasks": ["site"], **data}}).data
        return [each for each in read_reports(*sources_of(data), data) if isinstance(each, Report)]

    return join


def outcomes(reports):
    return [each.dropped or each.labels[0] for each in reports]


def messages(*patients):
    return "".join(
        message(obx("a"), number=f"S{at}", patient=each) for at, each in enumerate(patients)
    )


def tumor(site="C509", number="7", **others):
    return {"medicalRecordNumber": number, "primarySite": site, **others}


QUILL, MARROW = pid("7^^^A^MR"), pid("7^^^B^MR", "Marrow^Ed")
SHARED, OTHER = labels.SHARED_NUMBER, labels.OTHER_PATIENT


@pytest.mark.parametrize(
    ("patients", "tumors", "expected"),
    [
        ([QUILL, MARROW], [tumor(nameLast="QUILL", dateOfBirth="19600102")], ["C50", SHARED]),
        ([QUILL, MARROW], [tumor(dateOfBirth="19600102")], [SHARED, SHARED]),
        ([QUILL, pid("7^^^B^MR", "Quill^Ed", "1951")], [tumor(nameLast="Quill")], [SHARED] * 2),
        ([QUILL, MARROW], [tumor(reportingFacility="B")], [SHARED, "C50"]),
        (
            [QUILL, MARROW],
            [tumor("C619", nameLast="Marrow"), tumor(nameLast="Quill")],
            ["C50", "C61"],
        ),
        ([MARROW], [tumor(nameLast="Quill")], [OTHER]),
        ([MARROW], [tumor("C619", nameLast="Marrow"), tumor(nameLast="Quill")], ["C61"]),
        ([QUILL], [tumor(nameLast="Wed", dateOfBirth="19600102")], ["C50"]),
        ([QUILL], [tumor(nameLast="Wed", nameBirthSurname="Quíll")], ["C50"]),
        ([QUILL], [tumor(reportingFacility="A"), tumor("C619")], [labels.LABELS_DISAGREE]),
        ([QUILL], [tumor(number="00000000007")], ["C50"]),
        ([pid("007")], [tumor()], ["C50"]),
        ([pid("07")], [tumor(number="07"), tumor("C619")], ["C50"]),
        ([pid("07")], [tumor(number="007"), tumor("C619")], [labels.OTHER_ZEROS]),
    ],
)
def test_labels_from_naaccr_xml(patients, tumors, expected, join):
    assert outcomes(join(messages(*patients), naaccr(*tumors))) == expected


def test_a_table_of_labels_names_the_issuer_of_a_shared_number(join):
    reports = messages(QUILL, MARROW)
    assert outcomes(join(reports, "case_id,site\n7,C50\n", columns={"case": "case_id"})) == [
        SHARED,
        SHARED,
    ]
    found = join(reports, "case_id,site\n7@A,C50\n7@B,C61\n", columns={"case": "case_id"})
    assert outcomes(found) == ["C50", "C61"]


def test_between_tables_leading_zeros_are_only_a_hint(join):
    found = join("id,text\n007,a\n", "id,site\n7,C50\n", columns={"case": "id"})
    assert outcomes(found) == [labels.OTHER_ZEROS]


def test_two_cases_do_not_share_a_padded_number(join):
    with pytest.raises(UserError, match="line 3: this case and another differ only in leading"):
        join(
            "id,record_number,text\n1,7,a\n2,07,b\n",
            naaccr(tumor(number="007")),
            columns={"case": "record_number"},
        )


def test_a_registry_is_one_however_the_label_file_spells_it(join):
    columns = {"case": "id", "registry": "registry"}
    found = join("id,registry,text\n7,East,a\n", "id,registry,site\n7,EAST,C50\n", columns=columns)
    assert outcomes(found) == ["C50"]


def test_a_grade_that_the_label_file_lacks_is_counted_with_the_report(join):
    coded = naaccr(tumor(gradePathological="A"), tumor(number="8", grade="2"))
    (report,) = join(messages(QUILL), coded, tasks=["grade"])
    assert report.labels == ("",) and "gradePathological" in next(iter(report.changes))
