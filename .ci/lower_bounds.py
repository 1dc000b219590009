"""Print pip constraints that pin each requirement of the tests to its declared lower bound."""

import re
import tomllib
from pathlib import Path

# The tests need neither these extras nor, in this run, the oldest torch: see .ci/run.
OTHER_EXTRAS = ("doc", "benchmark", "lint", "test-models")
NOT_PINNED = ("torch", "sklearn_noisyT")

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
requirements = project["dependencies"]
for extra, listed in project["optional-dependencies"].items():
    if extra not in OTHER_EXTRAS:
        requirements += listed

for requirement in requirements:
    name = re.split(r"[\[<>=]", requirement)[0]
    if name not in NOT_PINNED:
        bound = re.search(r">=([\d.]+)", requirement)
        if bound is None:
            raise SystemExit(f"{requirement} declares no lower bound.")
        print(f"{name}=={bound[1]}")
