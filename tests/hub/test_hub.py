"""Runs `hub_cases.py` in a process of its own, because the Hub's client reads its address and home on import."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from mdm_diffusers import StyleTrainingConfig


def test_the_licence_is_checked_before_training(tmp_path):
    options = {"data": tmp_path, "name": "old", "output": tmp_path}
    for spelling in ("CC-BY-4.0", "CC BY 4.0"):
        assert StyleTrainingConfig(**options, license=spelling).license == "cc-by-4.0"
    with pytest.raises(ValueError, match=r"no licence 'Apache 2'\. Did you mean apache-2\.0"):
        StyleTrainingConfig(**options, license="Apache 2")


def test_pushing_and_pulling(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        endpoint = f"http://127.0.0.1:{free.getsockname()[1]}"
    foreign = ("HF_", "HUGGING", "TRANSFORMERS_")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(foreign)}
    environment |= {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path / "home"), "NO_PROXY": "*", "no_proxy": "*"}
    environment |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--basetemp", str(tmp_path / "cases")]
    command = [sys.executable, "-m", "pytest", str(Path(__file__).with_name("hub_cases.py")), *options]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
