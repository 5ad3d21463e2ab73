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


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Generated priors go to a scratch folder, here and in subprocesses."""
    with pytest.MonkeyPatch.context() as patch:
        folder = str(tmp_path_factory.mktemp("assets"))
        patch.setenv("HF_ASSETS_CACHE", folder)
        patch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", folder)
        yield


@pytest.fixture(scope="session")
def text_encoder(tmp_path_factory):
    from tiny import save_text_encoder

    return save_text_encoder(tmp_path_factory.mktemp("text_encoder"))


@pytest.fixture
def pipe(text_encoder):
    from tiny import tiny_pipeline

    return tiny_pipeline(text_encoder)


@pytest.fixture(scope="session")
def tiny_model(text_encoder, tmp_path_factory):
    """The folder of a saved `pipe`."""
    from tiny import tiny_pipeline

    folder = tmp_path_factory.mktemp("tiny_model")
    tiny_pipeline(text_encoder).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    from browsers import launched

    with launched(request.param) as browser:
        yield browser
