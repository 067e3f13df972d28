"""What a test may find missing. On a laptop it then skips; in CI it fails."""

import os
import shutil
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parent.parent


def missing(what):
    if os.environ.get("CI") == "true":
        pytest.fail(f"{what} is missing, and CI must run every test")
    pytest.skip(f"{what} is missing")


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or missing(f"{name} (`make tools`)")


def shared_data(relative):
    path = REPO.parent / "shared" / "data" / relative
    return path if path.exists() else missing(f"the test data {relative}")
