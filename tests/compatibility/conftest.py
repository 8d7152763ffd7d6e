import json

import pytest

from tests.compatibility.inputs import write_inputs
from tests.compatibility.runner import RECORDING


@pytest.fixture(scope="session")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs").resolve()
    write_inputs(directory)
    return directory


@pytest.fixture(scope="session")
def recording():
    return json.loads(RECORDING.read_text("utf-8"))
