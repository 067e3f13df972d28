"""The installer's edits, on files under a temporary root."""

import configparser

from hypothesis import given
from hypothesis import strategies as st

from agent_neo.installer import access, system
from agent_neo.installer.order import Wifi
from tests.flashing.stock import FSTAB, boot_files, write_files

OPTIONS = st.lists(
    st.sampled_from(["defaults", "relatime", "noatime", "commit=5", "discard"]), min_size=1, unique=True
)


@given(OPTIONS)
def test_only_the_roots_options_change_and_its_owners_stay(options):
    before = "#/dev/old / ext4 defaults 0 1\n" + FSTAB.replace("defaults,noatime", ",".join(options))
    after = system.sparing_fstab(before)
    assert after.splitlines()[:-1] == before.splitlines()[:-1]
    added = {"noatime", "lazytime", "commit=5" if "commit=5" in options else "commit=60"}
    assert sorted(after.split()[-3].split(",")) == sorted(set(options) - {"relatime"} | added)
    assert system.sparing_fstab(after) == after


def test_wifi_is_private_unblocked_and_its_name_stays_text(tmp_path):
    radios = {"0/type": "wlan\n", "0/soft": "1", "1/type": "bluetooth\n", "1/soft": "1"}
    live = write_files(tmp_path / "sys/class/rfkill", radios)
    saved = write_files(tmp_path / "var/lib/systemd/rfkill", {"mmc:wlan": "1\n"})
    access.join_wifi(Wifi(b"a;\n[x]", "ab" * 32), tmp_path)
    path, profile = (
        tmp_path / "etc/NetworkManager/system-connections/neo.nmconnection",
        configparser.ConfigParser(),
    )
    profile.read(path)
    assert (profile["wifi"]["ssid"], profile["wifi-security"]["psk"]) == ("97;59;10;91;120;93;", "ab" * 32)
    assert path.stat().st_mode & 0o777 == 0o600
    assert [file.read_text() for file in (live / "0/soft", live / "1/soft", saved / "mmc:wlan")] == [
        "0",
        "1",
        "0\n",
    ]


def test_cloud_init_has_orders_only_once_its_files_are_edited(tmp_path):
    boot = write_files(tmp_path / "boot/firmware", boot_files("trixie"))
    assert not system.has_cloud_init_orders(tmp_path)
    write_files(boot, {"user-data": "#cloud-config\ntimezone: Europe/Oslo\n"})
    assert system.has_cloud_init_orders(tmp_path)
