import pytest

from agent_neo.runtime.durable import write_file
from neoctl import enrolment
from neoctl.flashing import payload
from neoctl.flashing.archives import Entry, pack
from neoctl.main import app
from tests.flashing.stock import write_files
from tests.rig import PASSPHRASE


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    """Its owner's key is not locked, since locking is slow on purpose."""
    monkeypatch.setattr(enrolment, "save_owner_key", lambda path, *_: write_file(path, b""))
    owner = enrolment.found_fleet(tmp_path / "fleet", "owner", PASSPHRASE)
    monkeypatch.setattr(enrolment, "load_owner_key", lambda *_: owner)
    return tmp_path / "fleet"


@pytest.fixture
def flash(fleet, tmp_path, monkeypatch):
    """The command in this process, with a Python and a release that need no download."""

    def build(store, source):
        return store.add(write_files(tmp_path / "firmware", {"app.py": "x = 1\n"}), "1.0", "any")

    def python(cache, *, is_32_bit):
        return pack([Entry("python/bin/python3", b'#!/bin/sh\nexec /rig/python "$@"\n', 0o755)])

    def run(*arguments):
        app(["flash", *map(str, arguments), "--fleet", str(fleet)], standalone_mode=False)

    monkeypatch.setattr(payload, "build_release", build)
    monkeypatch.setattr(payload, "python_archive", python)
    monkeypatch.setenv("NEO_PASSPHRASE", PASSPHRASE)
    monkeypatch.setenv("NEO_WIFI_PASSWORD", "password")
    monkeypatch.chdir(tmp_path)
    return run
