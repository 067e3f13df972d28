"""The releases that a host has built. They can be built again, so no backup holds them."""

from pathlib import Path

from agent_neo.update.release import Release, release_in

STORE_FOLDER = "releases"


class ReleaseStore:
    def __init__(self, fleet_folder: Path) -> None:
        self.folder = fleet_folder / STORE_FOLDER

    def folder_of(self, cid: str) -> Path:
        return self.folder / cid

    def releases(self) -> list[Release]:
        """The last one built comes last. All have the number 0."""
        folders = sorted(self.folder.glob("b*"), key=lambda folder: folder.stat().st_mtime_ns)
        return [release for folder in folders if (release := release_in(folder))]

    def add(self, files: Path, version: str, platform: str) -> Release:
        """Copies in the files of a folder."""
        raise NotImplementedError
