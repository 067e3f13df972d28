"""Images laid out like Raspberry Pi OS Lite's: an empty one, or a whole ARM system from Debian."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from filelock import FileLock

from tests.needs import missing, program

MIB = 2**20
CACHE = Path.home() / ".cache/agent-neo-tests"
BOOT_START = 8 * MIB
DISK_ID = "4e454f31"
CMDLINE = (
    f"console=serial0,115200 console=tty1 root=PARTUUID={DISK_ID}-02 rootfstype=ext4 fsck.repair=yes rootwait"
)
BOOKWORM_INIT = "/usr/lib/raspberrypi-sys-mods/firstboot"
FSTAB = f"""\
proc            /proc           proc    defaults          0       0
PARTUUID={DISK_ID}-01  /boot/firmware  vfat    defaults          0       2
PARTUUID={DISK_ID}-02  /               ext4    defaults,noatime  0       1
"""

_PACKAGES = "systemd-sysv systemd-timesyncd udev dbus kmod mount e2fsprogs dosfstools network-manager"
_PACKAGES += " openssh-server sudo"
# Our own stand-ins for what Raspberry Pi OS adds to Debian, as far as first boot meets it.
_EVERY_SYSTEM = {
    "etc/fstab": FSTAB,
    "etc/hostname": "raspberrypi\n",
    "etc/hosts": "127.0.0.1\tlocalhost\n127.0.1.1\t\traspberrypi\n",
    "etc/ssh/sshd_config.d/rename_user.conf": "Banner none\n",
    "var/lib/NetworkManager/NetworkManager.state": "[main]\nWirelessEnabled=false\n",
    "etc/systemd/system-preset/00-pi.preset": "disable ssh.*\ndisable systemd-networkd*\n",
    "usr/lib/systemd/system/userconfig.service": (
        "# It asks for a user's name until somebody answers.\n[Service]\nType=oneshot\n"
        "ExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n"
    ),
}
_BY_SUITE = {
    "bookworm": {
        "etc/machine-id": "",
        BOOKWORM_INIT[1:]: (
            "#!/bin/sh\nexport PATH=/usr/sbin:/usr/bin\nmount -t proc proc /proc\nmount -t sysfs sys /sys\n"
            "mount -t devtmpfs dev /dev\nmount -o remount,rw /dev/nvme0n1p2 /\nresize2fs /dev/nvme0n1p2\n"
            "mount /dev/nvme0n1p1 /boot/firmware\n"
            f"sed -i 's| quiet init={BOOKWORM_INIT}||' /boot/firmware/cmdline.txt\n"
            "umount /boot/firmware\nmount -o remount,ro /dev/nvme0n1p2 /\nsync\nreboot -f\n"
        ),
    },
    "trixie": {
        "etc/machine-id": "uninitialized\n",
        "usr/lib/systemd/system/rpi-resize.service": (
            "[Unit]\nDefaultDependencies=no\nConditionFirstBoot=yes\nWants=systemd-growfs-root.service\n"
            "[Service]\nType=oneshot\nExecStart=/bin/true\n[Install]\nWantedBy=sysinit.target\n"
        ),
    },
}
# The emulators are registered while any such mount lasts, so another test may have done it.
_WITH_EMULATION = """
    mount -t binfmt_misc binfmt_misc /proc/sys/fs/binfmt_misc && cd /proc/sys/fs/binfmt_misc &&
    for cpu in aarch64 arm; do cat /usr/lib/binfmt.d/qemu-$cpu.conf > register || [ -e qemu-$cpu ]; done &&
    "$@"
"""


def run(name, *arguments, **options):
    done = subprocess.run([program(name), *map(str, arguments)], capture_output=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]
    return done.stdout


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755 if text.startswith("#!") else 0o644)
    return folder


def boot_files(suite="trixie", arch="arm64"):
    kernels = ["kernel8.img", "kernel_2712.img"] if arch == "arm64" else ["kernel7.img", "kernel8.img"]
    cloud_init = {"user-data": "#cloud-config\n\n#hostname: x\n", "network-config": "#network:\n"}
    return {
        "cmdline.txt": f"{CMDLINE} {'resize' if suite == 'trixie' else f'quiet init={BOOKWORM_INIT}'}\n",
        "config.txt": "#dtparam=i2c_arm=on\nauto_initramfs=1\n\n[cm4]\notg_mode=1\n",
        "issue.txt": f"Raspberry Pi reference {'2025-10-01' if suite == 'trixie' else '2024-11-19'}\n",
        **dict.fromkeys(
            [*kernels, "initramfs8", "start4.elf", "bcm2711-rpi-4-b.dtb", "overlays/README"], "stand-in\n"
        ),
        **(cloud_init if suite == "trixie" else {}),
    }


def make_image(image, files, boot_mib=36, root=None):
    """Its root has as little room to spare as a stock one."""
    used_mib = int(run("du", "-sm", root).split()[0]) if root else 0
    root_start, root_mib = BOOT_START + boot_mib * MIB, int(used_mib * 1.2) + 200 if root else 1
    with image.open("wb") as file:
        file.truncate(root_start + root_mib * MIB)
    table = f"label-id: 0x{DISK_ID}\n{BOOT_START // 512},{boot_mib}M,c\n{root_start // 512},,83\n"
    run("sfdisk", "--no-tell-kernel", "--no-reread", image, input=table.encode())
    run("mkfs.vfat", "-n", "bootfs", "-F32", "-s1", f"--offset={BOOT_START // 512}", image, boot_mib * 1024)
    boot = write_files(image.with_suffix(".boot"), files)
    run("mcopy", "-s", "-i", fat_in(image), *boot.iterdir(), "::")
    shutil.rmtree(boot)
    if root:
        run("mkfs.ext4", "-Lrootfs", f"-Eoffset={root_start}", "-d", root, image, f"{root_mib}M")
    return image


def fat_in(image):
    return f"{image}@@{BOOT_START}"


def read_boot(image, name):
    return run("mtype", "-i", fat_in(image), f"::{name}")


def arm_system(suite, arch):
    """The folder that holds `stock.img` and `kernel`. It is made once."""
    if os.geteuid() != 0:
        missing("root")
    program("qemu-aarch64-static")
    CACHE.mkdir(parents=True, exist_ok=True)
    folder = CACHE / f"{suite}-{arch}"
    version = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / version).exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            _make_system(folder, suite, arch)
            (folder / version).touch()
    return folder


def _debian(suite, arch, variant, packages):
    """An archive of its root."""
    archive = CACHE / f"{suite}-{arch}-{hashlib.sha256(packages.encode()).hexdigest()[:8]}.tar"
    if not archive.exists():
        options = [f"--variant={variant}", f"--architectures={arch}", f"--include={packages}"]
        options += [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale")]
        partial = CACHE / f"{suite}-{arch}-partial.tar"
        command = [program("mmdebstrap"), "--mode=root", *options, suite, partial]
        run("unshare", "--mount", "sh", "-c", _WITH_EMULATION, "-", *command)
        partial.rename(archive)
    return archive


def _make_system(folder, suite, arch):
    root, kernel = folder / "root", folder / "linux"
    for into, archive in (
        (root, _debian(suite, arch, "essential", _PACKAGES)),
        (kernel, _debian(suite, "arm64", "extract", "linux-image-cloud-arm64")),  # it needs no initramfs
    ):
        into.mkdir()
        run("tar", "--numeric-owner", "-xf", archive, "-C", into)
    (modules,) = {path.resolve() for path in kernel.glob("**/lib/modules/*-arm64")}
    (root / "usr/lib/modules").mkdir(exist_ok=True)
    modules.rename(root / "usr/lib/modules" / modules.name)
    run("depmod", "-b", root, modules.name)
    (kernel / "boot" / f"vmlinuz-{modules.name}").rename(folder / "kernel")

    write_files(root, _EVERY_SYSTEM | _BY_SUITE[suite])
    (root / "boot/firmware").mkdir()
    for pattern in ("etc/ssh/ssh_host_*", "etc/systemd/system/**/ssh*.service"):
        for path in list(root.glob(pattern)):
            path.unlink()
    run("useradd", "--prefix", root, "-m", "-u1000", "-s/usr/sbin/nologin", "pi")
    enabled = ["userconfig", *(["rpi-resize"] if suite == "trixie" else [])]
    run("systemctl", f"--root={root}", "enable", *enabled)
    run("systemctl", f"--root={root}", "mask", "systemd-firstboot")
    make_image(folder / "stock.img", boot_files(suite, arch), 512, root)
    shutil.rmtree(root)
    shutil.rmtree(kernel)
