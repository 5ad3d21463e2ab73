"""Prints each requirement pinned at its lower bound; but not torch, whose older builds bring gigabytes of CUDA."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["studio"]:
    if not requirement.startswith("torch"):
        print(requirement.replace(">=", "=="))
