import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from packaging import markers

from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.update.release import FILES
from neoctl import sample
from neoctl.releases.building import build_release
from neoctl.releases.store import ReleaseStore
from tests.needs import REPO
from tests.rig import eventually, neoctl
from tests.update.folders import files_in, is_whole, noise, write_files

SETUP = """[options]
package_dir =
    agent_neo = firmware/agent_neo
    neoctl = host_tools/neoctl
    agent_neo_boards = boards
install_requires =
    Top.Level[fast]>=1; sys_platform == "linux"
    mac-only; sys_platform == "darwin"
[options.package_data]
agent_neo_boards = *.toml
"""
CHECKOUT = {
    "setup.cfg": SETUP.encode(),
    "constraints.txt": b"# pins\ntop-level==1.0\nfast==2.0\nmac-only==1.0\n",
    "firmware/agent_neo/__init__.py": b'__version__ = "0.7"\n',
    "boards/pi.toml": b"cores = 4\n",
    "host_tools/neoctl/main.py": b"",
}


def write_wheel(folder, name, version, tag, files, requires=()):
    about = f"{name}-{version}.dist-info"
    headers = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {one}" for one in requires)]
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-{tag}.whl", "w") as wheel:
        wheel.writestr(f"{about}/METADATA", "\n".join(["Metadata-Version: 2.1", *headers, ""]))
        wheel.writestr(f"{about}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        wheel.writestr(f"{about}/RECORD", "")
        for path, content in files.items():
            wheel.writestr(path, content)


def write_wheels(folder):
    unused = ["top/tests/test.py", "top/a.pyi", "top/a.h", "top_level-1.0.data/scripts/top"]
    used = ["top/__init__.py", "top/tests/LICENSE", "top_level-1.0.data/purelib/beside.py"]
    requires = ['fast; extra == "fast" and platform_machine == "aarch64"', 'docs; extra == "docs"']
    write_wheel(folder, "top_level", "1.0", "py3-none-any", dict.fromkeys(unused + used, ""), requires)
    write_wheel(folder, "fast", "2.0", "cp311-abi3-manylinux_2_28_aarch64", {"fast.so": "for a Pi"})


def offline_store(folder):
    store = ReleaseStore(folder)
    write_wheels(store.wheels / "aarch64-cp314")
    return store


@pytest.fixture
def checkout(tmp_path):
    return write_files(tmp_path / "checkout", CHECKOUT)


@pytest.fixture(autouse=True)
def index(request, tmp_path, monkeypatch):
    """All that pip can reach, unless the test builds the real firmware."""
    if "real" not in request.node.name:
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    return tmp_path / "index"


def test_a_release_holds_what_a_pi_needs_even_when_a_mac_builds_it(tmp_path, checkout, monkeypatch):
    mac = markers.default_environment() | {"sys_platform": "darwin", "platform_machine": "arm64"}
    monkeypatch.setattr(markers, "default_environment", mac.copy)
    store = offline_store(tmp_path)
    release = build_release(store, checkout)
    assert (release.version, release.platform) == ("0.7", "aarch64-cp314")
    assert is_whole(store.folder_of(release.cid), release)
    assert files_in(store.folder_of(release.cid) / FILES).keys() == {
        *("agent_neo/__init__.py", "agent_neo_boards/pi.toml", "beside.py", "fast.so", "top/__init__.py"),
        *("top/tests/LICENSE", "fast-2.0.dist-info/METADATA", "top_level-1.0.dist-info/METADATA"),
    }


def test_builds_in_other_places_with_other_habits_are_the_same(tmp_path, checkout):
    first = build_release(offline_store(tmp_path / "first"), checkout)
    litter = ["firmware/agent_neo/__pycache__/a.pyc", "firmware/agent_neo/.#a.py", "boards/pi.toml~"]
    windows = {name: content.replace(b"\n", b"\r\n") for name, content in CHECKOUT.items()}
    other = write_files(tmp_path / "a checkout", windows | dict.fromkeys(litter, b"litter"))
    for path in other.rglob("*"):
        path.chmod(0o777)
        os.utime(path, (0, 0))
    umask = os.umask(0o077)
    try:
        store = offline_store(tmp_path / "second")
        assert build_release(store, other) == first
    finally:
        os.umask(umask)
    assert all(path.stat().st_mode & 0o004 for path in (store.folder_of(first.cid) / FILES).rglob("*"))


@pytest.mark.slow
def test_pip_fetches_the_pinned_wheel_that_a_pi_can_load_once(tmp_path, checkout, index):
    store = ReleaseStore(tmp_path)
    with pytest.raises(NeoError, match=r"pip could not fetch.*top-level"):
        build_release(store, checkout)
    write_wheels(index)
    write_wheel(index, "fast", "2.0", "cp314-cp314-manylinux_2_39_aarch64", {"fast.so": "too new a glibc"})
    write_wheel(index, "fast", "2.0", "cp314-cp314-manylinux_2_28_x86_64", {"fast.so": "for a PC"})
    write_wheel(index, "fast", "2.1", "cp314-cp314-manylinux_2_28_aarch64", {"fast.so": "not pinned"})
    release = build_release(store, checkout)
    assert (store.folder_of(release.cid) / FILES / "fast.so").read_text() == "for a Pi"
    shutil.rmtree(index)
    assert build_release(store, checkout) == release


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"constraints.txt": b"top-level==1.0\n"}, "pins no version"),
        ({"constraints.txt": b"top-level==0.9\n"}, "pins 0.9"),
        ({"constraints.txt": b"top-level==1.*\n"}, "exact versions"),
        ({"setup.cfg": b"[metadata]\nname = other\n"}, "not a checkout"),
        ({"setup.cfg": SETUP.replace(">=1", ">>1").encode()}, "cannot be read"),
        ({"firmware/agent_neo/__init__.py": b""}, "no __version__"),
    ],
)
def test_a_checkout_that_cannot_be_built_says_why(tmp_path, checkout, change, reason):
    store = offline_store(tmp_path)
    with pytest.raises(BadInput, match=reason):
        build_release(store, write_files(checkout, change))
    assert [path.name for path in store.folder.iterdir()] == ["wheels"]


def test_a_damaged_wheel_is_named(tmp_path, checkout):
    store = offline_store(tmp_path)
    (wheel,) = store.wheels.glob("*/fast*")
    for content in wheel.read_bytes().replace(b"for a Pi", b"for a PC"), b"":
        wheel.write_bytes(content)
        with pytest.raises(NeoError, match=f"{wheel.name} is damaged"):
            build_release(store, checkout)


def test_the_store_shares_sound_files_keeps_its_order_and_mends(tmp_path):
    store = ReleaseStore(tmp_path / "fleet")

    def add(version):
        files = write_files(tmp_path / "files", {"same": b"same", "version": version.encode()})
        release = store.add(files, version, "any")
        return release, store.folder_of(release.cid) / FILES / "same"

    (first, one), (second, other) = add("1"), add("2")
    assert one.samefile(other) and not one.samefile(tmp_path / "files/same")
    assert add("1")[0] == first and store.releases() == [second, first]
    one.write_bytes(b"SAME")
    assert add("2")[0] == second and store.releases() == [first, second]
    assert is_whole(store.folder_of(second.cid), second)


def test_folders_are_built_and_compared_from_the_command_line(tmp_path):
    fleet = {"NEO_FLEET": str(tmp_path / "fleet")}
    old = write_files(tmp_path / "old", {"a": noise(9000)})
    new = write_files(tmp_path / "new", {"a": noise(9000) + b"more"})
    built = json.loads(neoctl("release", "build", "--files", old, "--version", "1", "--json", **fleet).stdout)
    assert (built["platform"], built["size_bytes"], built["file_count"]) == ("any", 9000, 1)
    sizes = json.loads(neoctl("release", "diff", built["name"], new, "--json", **fleet).stdout)
    assert (
        sizes.keys() == {"full_bytes", "patch_bytes"}
        and sizes["patch_bytes"] < 40 < 9000 < sizes["full_bytes"]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("build --files checkout", "together"),
        ("build --files checkout --version 1/2", "up to 64 letters"),
        ("build --files empty --version 1", "no files"),
        ("build --files absent --version 1", "not a folder"),
        ("build --files . --version 1", "its keys"),
        ("build absent", "not a checkout"),
        ("build checkout --platform ../pi", "not a platform"),
        ("diff checkout absent", "neither a folder nor a release"),
    ],
)
def test_bad_input_gets_a_sentence(tmp_path, checkout, monkeypatch, arguments, reason):
    monkeypatch.chdir(tmp_path)
    Path("empty").mkdir()
    assert reason in neoctl("release", *arguments.split(), "--fleet", "fleet", status=2).stderr


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_real_release_runs_a_node_and_its_jobs_with_nothing_installed(rig):
    built = rig.json("release", "build", REPO, "--platform", "this")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", rig.scratch / "bare"], check=True)
    rig.add("ridge")
    command = [
        rig.scratch / "bare/bin/python",
        "-P",
        "-m",
        "agent_neo.neod",
        "run",
        "--state",
        rig.state("ridge"),
    ]
    with (
        (rig.state("ridge") / "neod.log").open("wb") as log,
        subprocess.Popen(command, env={"PYTHONPATH": f"{built['folder']}/{FILES}"}, stderr=log) as node,
    ):
        try:
            eventually(lambda: rig.status()["ridge"]["state"] != "overdue", timeout_s=90)
            results = rig.run(sample.MODEL, sample.IMAGES)
            skill = rig.skill("import numpy.testing, numpy.fft\ndef run(data):\n    return len(data)\n")
            lengths = rig.run(skill, rig.inputs({"a": b"four"}))
        finally:
            node.terminate()
    assert len(results) == len(list(sample.IMAGES.iterdir())) and lengths["a"]["output"] == 4
