"""`neoctl release build` and `diff`."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from agent_neo.runtime.errors import BadInput
from agent_neo.update.release import ANY_PLATFORM, this_platform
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
