import pytest

from hpctl.data.corpus.census import Exclusion
from hpctl.study.account import account_of


@pytest.mark.parametrize(
    ("why", "cause"),
    [
        (
            "this report may go on in another row, at my files/r.csv, line {}. Join them.",
            "this report may go on in another row",
        ),
        ("duplicate id, first seen at r.csv, line {}. Rename it.", "duplicate id"),
        ("line {} has too few cells. Quote it.", "a line has too few cells"),
        ("the OBX at line {} has no OBR above it. Add one.", "the OBX has no OBR above it"),
        ("quotes join this line and others ({} to 9). Mend.", "quotes join this line and others"),
    ],
)
def test_a_cause_is_whole_and_counted_once_wherever_it_lies(why, cause):
    exclusions = [Exclusion("north", "r.csv", "rejected", why.format(n)) for n in (3, 7)]
    assert account_of([], exclusions, [])[1] == f"  2 rejected: {cause}"
