"""`neoctl release build` and `diff`."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from agent_neo.runtime.errors import BadInput
from agent_neo.update.release import ANY_PLATFORM, FILES, release_in, this_platform
from neoctl.options import FleetOption, JsonOption, fleet_folder
from neoctl.printing import count_of, print_json, say
from neoctl.releases.store import ReleaseStore

app = typer.Typer()


@app.command()
def build(
    source: Annotated[
        Path | None, typer.Argument(help="A checkout. By default, the firmware that came with this neoctl.")
    ] = None,
    platform: Annotated[
        str | None, typer.Option(help="By default aarch64-cp314, a Pi. `this` is for nodes on this computer.")
    ] = None,
    files: Annotated[Path | None, typer.Option(metavar="DIR", help="Take a ready folder as it is.")] = None,
    version: Annotated[str | None, typer.Option(help="The version of what --files holds.")] = None,
    as_json: JsonOption = False,
    fleet: FleetOption = None,
) -> None:
    """Build a release: the firmware and its dependencies."""
    from neoctl.releases.building import PI_PLATFORM, build_release

    store = ReleaseStore(fleet_folder(fleet))
    platform = this_platform() if platform == "this" else platform
    if files and version and not source:
        release = store.add(files, version, platform or ANY_PLATFORM)
    elif files or version:
        raise BadInput("Give --files and --version together, and without a checkout.")
    else:
        release = build_release(store, source, platform or PI_PLATFORM)
    if as_json:
        folder = str(store.folder_of(release.cid))
        print_json({"name": release.name, **msgspec.to_builtins(release), "folder": folder})
    else:
        print(release.name)
        size = f"{count_of(release.file_count, 'file')}, {count_of(release.size_bytes, 'byte')}"
        say(f"Built for {release.platform}: {size}. Next, `neoctl release sign`.")


@app.command()
def diff(
    old: Annotated[str, typer.Argument(help="A folder of files, or a release's name or id.")],
    new: Annotated[str, typer.Argument(help="Likewise.")],
    as_json: JsonOption = False,
    fleet: FleetOption = None,
) -> None:
    """Count the bytes that would move a node from one release to another."""
    from neoctl.releases.diffing import make_patch

    store = ReleaseStore(fleet_folder(fleet))
    old_files, new_files = _files_of(old, store), _files_of(new, store)
    patch_bytes, full_bytes = (sum(map(len, make_patch(start, new_files))) for start in (old_files, None))
    if as_json:
        print_json({"full_bytes": full_bytes, "patch_bytes": patch_bytes})
    else:
        print(f"patch         {count_of(patch_bytes, 'byte')} ({patch_bytes / full_bytes:.2%})")
        print(f"full release  {count_of(full_bytes, 'byte')}")


def _files_of(name: str, store: ReleaseStore) -> Path:
    if name and (folder := Path(name)).is_dir():
        return folder / FILES if release_in(folder) else folder
    if release := store.named(name):
        return store.folder_of(release.cid) / FILES
    raise BadInput(
        f"{name!r} is neither a folder nor a release built here. `neoctl release build` names one."
    )
