"""First boot in a chroot of its own, on ext4 in a file. A copy of that file is what a power cut would leave.

The boot partition is a folder, so there each write lands at once. That is the worst case for the secrets.
"""

import hashlib
import os
import shutil
import subprocess
import sys

import pytest

from agent_neo.installer.order import FIRST_BOOT_WORDS
from tests.flashing.stock import FSTAB, boot_files, run, write_files
from tests.needs import REPO, missing, program

pytestmark = pytest.mark.slow

# A cut may leave only what was synced, or all that was written.
KEEP_MOMENT = """#!/bin/sh
[ -d /rig/moments ] || exit 0
[ "$(cat /rig/fate)" = synced ] || /usr/bin/sync -f /etc
cp -a --sparse=always /rig/card /rig/moments/$(ls /rig/moments | wc -l)
"""
INSTALLER = """
import os, runpy, sys
def keep_moment(event, details):
    if event in ("os.rename", "subprocess.Popen", "shutil.rmtree") and os.path.isdir("/rig/moments"):
        os.system("/rig/keep-moment")
sys.addaudithook(keep_moment)
del sys.argv[1:4]
runpy.run_module("agent_neo.installer", run_name="__main__")
"""
BOOT = """
    set -e
    cd "$1"; shift
    mount -o loop,commit=600 card/root.img root
    mount -t overlay overlay -o lowerdir=/usr,upperdir=root/.usr,workdir=root/.work root/usr
    for code; do mkdir -p "root$code"; mount -o bind,ro "$code" "root$code"; done
    mount --bind card/boot root/boot/firmware
    mount --bind . root/rig
    mount -t tmpfs run root/run
    mount -t proc proc root/proc
    touch root/dev/null; mount --bind /dev/null root/dev/null
    status=0
    if grep -q systemd.run= card/boot/cmdline.txt; then
        chroot root sh /boot/firmware/neo/install.sh || status=$?
        chroot root /rig/keep-moment
    fi
    rm -rf seen; mkdir seen; cp -a root/etc root/home root/var/lib/neo root/.usr/local seen || true
    cp -aH root/opt/neo/current seen || true
    exit $status
"""


class Board:
    def __init__(self, folder):
        if os.geteuid() != 0 or not os.path.exists("/dev/loop-control"):
            missing("root with loop devices")
        self.folder, self.card = folder, folder / "card"
        paths = ":".join(str(REPO / part) for part in ("firmware", "host_tools", ""))
        python = f'#!/bin/sh\nPYTHONPATH="{paths}" exec "{sys.executable}" -B /rig/installer.py "$@"\n'
        write_files(folder, {"keep-moment": KEEP_MOMENT, "installer.py": INSTALLER, "python": python})
        write_files(self.card / "boot", boot_files())
        root = write_files(folder / "root", self._system())
        for name in ("usr", ".work", "boot/firmware", "rig", "run", "proc", "dev", "var/lib", "home/pi"):
            (root / name).mkdir(parents=True, exist_ok=True)
        for name in ("bin", "sbin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        run("mkfs.ext4", "-b4096", "-d", root, self.card / "root.img", "16M")

    @staticmethod
    def _system():
        changers = ("install", "sync", "shred", "rm", "mkdir", "tar")
        return {
            **{
                f".usr/sbin/{name}": f'#!/bin/sh\n/rig/keep-moment\nexec /usr/bin/{name} "$@"\n'
                for name in changers
            },
            **{f"etc/ssh/ssh_host_{kind}_key": "made already" for kind in ("rsa", "ecdsa", "ed25519")},
            ".usr/lib/systemd/system/ssh.service": "[Install]\nWantedBy=multi-user.target\n",
            "etc/passwd": "root:x:0:0::/root:/bin/sh\npi:x:1000:1000::/home/pi:/usr/sbin/nologin\n",
            "etc/group": "root:x:0:\npi:x:1000:\n",
            "etc/hosts": "127.0.1.1 raspberrypi\n",
            "etc/fstab": FSTAB,
        }

    def boot(self):
        code = sorted({str(REPO), sys.prefix, sys.base_prefix} - {"/usr", "/usr/local"})
        apart = [program("unshare"), "--mount", "--pid", "--fork", "--net", "--uts", "--ipc"]
        command = [*apart, "sh", "-c", BOOT, "-", self.folder, *code]
        environment = {"PATH": "/usr/sbin:/usr/bin", "SYSTEMD_OFFLINE": "1"}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    def take(self, card):
        shutil.rmtree(self.card)
        run("cp", "-a", card, self.card)

    def installed(self):
        """Each file's owner, mode and bytes. Less bytecode, and the litter of the tools that add users."""
        found = {}
        for path in (seen := self.folder / "seen").rglob("*"):
            if not (
                path.name.endswith(("-", ".lock", ".pyc")) or path.name.startswith(("__pycache__", ".#"))
            ):
                status = path.lstat()
                content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
                found[str(path.relative_to(seen))] = (status.st_uid, oct(status.st_mode), content)
        return found


@pytest.fixture
def board(flash, tmp_path):
    made = Board(tmp_path / "board")
    (tmp_path / "key.pub").write_text("ssh-ed25519 AAAAC3Nz")
    flash(
        "ridge",
        "--boot",
        made.card / "boot",
        "--yes",
        "--wifi",
        "camp",
        "--country",
        "NO",
        "--ssh-key",
        "key.pub",
    )
    return made


def fingerprint(card):
    return hashlib.sha256(b"".join(p.read_bytes() for p in sorted(card.rglob("*")) if p.is_file())).digest()


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("fate", ["synced", "written"])
def test_first_boot_cut_off_at_any_step_ends_the_same(board, tmp_path, fate):
    (board.folder / "moments").mkdir()
    (board.folder / "fate").write_text(fate)
    done = board.boot()
    assert done.returncode == 0, done.stdout + done.stderr
    whole = board.installed()
    assert {"neo/key.pem", "current/base/release.json", "local/bin/neod"} <= whole.keys()
    assert "etc/systemd/system/multi-user.target.wants/neod.service" in whole

    moments = sorted(
        (board.folder / "moments").rename(tmp_path / "moments").iterdir(), key=lambda p: int(p.name)
    )
    cuts = {fingerprint(moment): moment for moment in moments}.values()
    assert len(cuts) > 20
    for cut in cuts:
        board.take(cut)
        done = board.boot()
        assert done.returncode == 0, f"{cut}: {done.stdout}{done.stderr}"
        assert board.installed() == whole, cut
        assert not (board.card / "boot/neo/secrets.tar.gz").exists()
        assert (board.card / "boot/cmdline.txt").read_text().split()[-1] == "cfg80211.ieee80211_regdom=NO"


def test_secrets_are_overwritten_and_not_only_unlinked(board):
    with (board.card / "boot/neo/secrets.tar.gz").open("rb") as file:
        before = file.read()
        assert board.boot().returncode == 0
        file.seek(0)
        after = file.read()
    assert not any(before[at : at + 16] in after for at in range(0, len(before) - 16, 16))


@pytest.mark.parametrize("name", ["secrets.tar.gz", "python.tar.gz", "release.tar.gz"])
def test_damaged_payload_is_named_and_installs_nothing(board, name):
    with (board.card / "boot/neo" / name).open("ab") as file:
        file.write(b"\0")  # tar itself would not mind
    done = board.boot()
    assert (done.returncode, done.stderr.partition(".")[0]) == (1, name.partition(".")[0])
    assert "etc/systemd/system/neod.service" not in board.installed()
    assert FIRST_BOOT_WORDS[0] in (board.card / "boot/cmdline.txt").read_text()


def test_another_nodes_folder_is_never_replaced(board, flash):
    assert board.boot().returncode == 0
    ridge = board.installed()
    shutil.rmtree(board.card / "boot/neo")
    flash("creek", "--boot", board.card / "boot", "--yes")
    assert "holds another node than creek" in board.boot().stderr
    assert board.installed() == ridge
