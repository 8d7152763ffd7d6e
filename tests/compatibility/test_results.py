"""Every case gives the exit code, fields and rows that commit 652d1e7 gave. See record.py to add a case."""

import re

import pytest

from tests.compatibility.cases import CASES
from tests.compatibility.inputs import PUBLIC_DATA_DIRECTORY
from tests.compatibility.runner import run_case


@pytest.mark.parametrize(
    ("group", "case"),
    [pytest.param(group, case, id=f"{group}: {case}") for group, cases in CASES.items() for case in cases],
)
def test_result_equals_the_recording(group, case, recording, input_directory):
    for name in re.findall(r"\$PUBLIC/(\S+)", case):
        if not (PUBLIC_DATA_DIRECTORY / name).exists():
            pytest.skip(f"the public data file {name} is not in ../shared/data")
    assert run_case(group, case, input_directory) == recording[group][case]


def test_recording_has_exactly_the_cases(recording):
    assert {group: list(recording[group]) for group in CASES} == CASES
