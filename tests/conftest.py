import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """The folder of reference outputs and mocap beside the checkout. CI has it; elsewhere its tests skip."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "reference").is_dir():
        (pytest.fail if os.environ.get("MDM_REQUIRE_ALL") else pytest.skip)(f"{folder} is missing")
    return folder
