"""Builds a release: the firmware and its dependencies, the same bytes wherever it is built."""

from pathlib import Path

from agent_neo.update.release import Release
from neoctl.releases.store import ReleaseStore

PI_PLATFORM = "aarch64-cp314"


def build_release(store: ReleaseStore, source: Path | None, platform: str = PI_PLATFORM) -> Release:
    """From a checkout, or else from the firmware that was installed with this `neoctl`."""
    raise NotImplementedError
