import io
import json
import lzma
import os
import shutil
import tarfile
from types import SimpleNamespace

import msgspec
import pytest

from agent_neo.housekeeping.restored import is_restored
from agent_neo.identity.credentials import Credentials
from agent_neo.installer.order import FIRST_BOOT_WORDS, Order
from agent_neo.mesh.settings import ADDRESS
from agent_neo.metabolism.settings import BOARD
from agent_neo.proposals.queue import proposal_id
from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.update.records import Started, Verdict
from agent_neo.update.release import Release, release_in
from neoctl import enrolment
from neoctl.flashing import boot, payload
from neoctl.fleet import open_fleet
from neoctl.main import app
from neoctl.releases.store import ReleaseStore
from tests.flashing.stock import BOOT_START, MIB, boot_files, fat_in, make_image, read_boot, run, write_files


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    return make_image(tmp_path_factory.mktemp("stock") / "stock.img", boot_files("bookworm"))


@pytest.fixture
def card(tmp_path):
    return write_files(tmp_path / "bootfs", boot_files())


def nodes(folder):
    with open_fleet(folder) as fleet:
        settings = fleet.settings
        return {n.name: (settings.get(BOARD, n), str(settings.get(ADDRESS, n))) for n in fleet.own_nodes()}


def unpacked(archive, folder):
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def order_on(card, folder):
    secrets = unpacked((card / "neo/secrets.tar.gz").read_bytes(), folder)
    return msgspec.json.decode((secrets / "order.json").read_bytes(), type=Order)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_each_node_of_a_batch_gets_a_sound_private_image(flash, fleet, stock, tmp_path, capsys):
    before = stock.read_bytes()
    (tmp_path / "nodes.csv").write_text("Name;Board;Address\ncreek;pi-4;192.168.4.7\n")
    flash("ridge", "--csv", "nodes.csv", "--image", stock, "--board", "pi-5", "--out", "cards", "--json")
    assert stock.read_bytes() == before
    assert nodes(fleet) == {"ridge": ("pi-5", "auto:8883"), "creek": ("pi-4", "192.168.4.7:8883")}
    assert sorted(os.listdir("cards")) == ["creek.img", "ridge.img"]

    for node in json.loads(capsys.readouterr().out)["nodes"]:
        image, seen = tmp_path / node["target"], tmp_path / node["name"]
        assert image.stat().st_mode & 0o777 == 0o600
        made, end = image.read_bytes(), BOOT_START + 36 * MIB
        assert (made[:BOOT_START], made[end:]) == (before[:BOOT_START], before[end:])
        (tmp_path / "fat").write_bytes(made[BOOT_START:end])
        run("fsck.fat", "-n", tmp_path / "fat")
        run("mcopy", "-s", "-i", fat_in(image), "::neo", seen)
        run("sha256sum", "--check", "SHA256SUMS", cwd=seen)
        state = unpacked((seen / "secrets.tar.gz").read_bytes(), seen) / "state"
        assert Credentials.load(state).key.did == node["did"]
        stock_words = boot_files("bookworm")["cmdline.txt"].split()
        assert read_boot(image, "cmdline.txt").decode().split() == [*stock_words, *FIRST_BOOT_WORDS]


def test_compressed_image_is_unpacked_and_a_cut_one_refused(flash, fleet, stock, tmp_path):
    packed = lzma.compress(stock.read_bytes(), preset=0)
    for name, data in {
        "a.img.xz": packed[:-99],
        "b.img": stock.read_bytes()[:-1],
        "c.img": b"<html>",
    }.items():
        (tmp_path / name).write_bytes(data)
        with pytest.raises(BadInput, match=r"cut short|not an image"):
            flash("ridge", "--image", name, "--out", "cards")
    assert (nodes(fleet), os.listdir("cards")) == ({}, [])
    (tmp_path / "a.img.xz").write_bytes(packed)
    flash("ridge", "--image", "a.img.xz")
    assert read_boot(tmp_path / "ridge.img", "neo/name.txt") == b"ridge\n"


def test_batch_run_again_adds_only_what_is_missing_and_overwrites_nothing(flash, fleet, stock, tmp_path):
    flash("ridge", "--image", stock)
    made = (tmp_path / "ridge.img").stat()
    (tmp_path / "dune.img").write_text("mine")
    with pytest.raises(NeoError, match="never overwritten"):
        flash("creek", "dune", "--image", stock)
    assert set(nodes(fleet)) == {"ridge"}
    flash("ridge", "creek", "--image", stock)
    assert set(nodes(fleet)) == {"ridge", "creek"}
    assert ((tmp_path / "ridge.img").stat(), (tmp_path / "dune.img").read_text()) == (made, "mine")
    os.remove("ridge.img")
    flash("ridge", "creek", "barn", "--image", stock)
    assert set(nodes(fleet)) == {"ridge", "creek", "barn"}


def test_full_boot_partition_takes_no_name(flash, fleet, stock, card, monkeypatch):
    monkeypatch.setattr(payload, "python_archive", lambda *_, **__: bytes(40 * MIB))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=30 * MIB))
    for target in (["--image", stock], ["--boot", card, "--yes"]):
        with pytest.raises(NeoError, match=r"no room for neo/python\.tar\.gz"):
            flash("ridge", *target)
    assert nodes(fleet) == {}


def test_card_gets_its_network_hardware_and_key_but_never_the_password(flash, card, tmp_path):
    (tmp_path / "key.pub").write_bytes(b"\xef\xbb\xbfssh-ed25519 AAAAC3Nz me@here\r\n")
    (tmp_path / "board.toml").write_text('[battery]\ndriver = "max17048"\n')
    options = ["--wifi", "IEEE", "--country", "no", "--ssh-key", "key.pub", "--board-file", "board.toml"]
    flash("Ridge", "--boot", card, "--yes", "--config", "dtoverlay=w1-gpio", *options)
    order = order_on(card, tmp_path / "secrets")
    # The test vector of IEEE 802.11i.
    assert order.card.wifi.key == "f42c6fc52df0ebef9ebb4b90b38a5f902e83fe1b135a70e23aed762e9710a12e"
    assert (order.card.hostname, order.card.ssh_keys) == ("ridge", ("ssh-ed25519 AAAAC3Nz me@here",))
    assert order.board_toml == (tmp_path / "board.toml").read_bytes()
    assert " cfg80211.ieee80211_regdom=NO " in (card / "cmdline.txt").read_text()
    ending = (card / "config.txt").read_text().partition("[all]")[2].split()
    assert ending == ["arm_64bit=1", "dtparam=i2c_arm=on", "dtoverlay=w1-gpio"]
    assert not any(b"password" in data for data in contents(tmp_path / "secrets").values())


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({}, [], "give --yes"),
        ({"kernel8.img": None}, ["--yes"], "not the boot partition"),
        ({"initramfs8": None}, ["--yes"], "older than Bookworm"),
        ({"cmdline.txt": "rootwait systemd.run=/boot/firstrun.sh"}, ["--yes"], "first-boot script already"),
        ({"cmdline.txt": "\n"}, ["--yes"], "names no root"),
        ({"neo/name.txt": "creek\n"}, ["--yes"], "was flashed for creek"),
        ({}, ["--yes", "creek"], "holds one node"),
        ({}, ["--yes", "--wifi", "camp"], "Give --country"),
        ({}, ["--yes", "--wifi", "camp", "--country", "UK"], "not a country's code"),
        ({}, ["--yes", "--ssh-key", "bootfs/issue.txt"], "not a public key"),
        ({}, ["--yes", "--board-file", "bootfs/issue.txt"], "not valid TOML"),
        ({}, ["--yes", "--hostname", "a\nb"], "cannot be a host name"),
        ({}, ["--yes", "--config", "a\nb"], "one line"),
        ({}, ["--yes", "--rebuild"], "no member called"),
    ],
)
def test_refusal_leaves_the_card_and_the_fleet_as_they_were(flash, fleet, tmp_path, change, options, cause):
    card = write_files(
        tmp_path / "bootfs", {name: text for name, text in (boot_files() | change).items() if text}
    )
    before = contents(card)
    with pytest.raises(NeoError, match=cause):
        flash("ridge", "--boot", card, *options)
    assert (contents(card), nodes(fleet)) == (before, {})


def test_card_pulled_out_at_any_write_still_boots_and_strands_no_name(flash, fleet, tmp_path, monkeypatch):
    def write(path, data):
        if next(writes_left, None) == 0:
            raise OSError(5, "Input/output error")
        write_file(path, data)

    write_file = boot.write_file
    monkeypatch.setattr(boot, "write_file", write)
    for count in range(9):
        card, writes_left = write_files(tmp_path / f"{count}", boot_files()), iter(range(count, -1, -1))
        with pytest.raises(OSError, match="Input/output"):
            flash(f"n{count}", "--boot", card, "--yes")
        assert (card / "cmdline.txt").read_text() == boot_files()["cmdline.txt"]
        flash(f"n{count}", "--boot", card, "--yes")
        assert (card / "config.txt").read_text().count("arm_64bit") == 1
        assert FIRST_BOOT_WORDS[0] in (card / "cmdline.txt").read_text()
    assert len(nodes(fleet)) == 9


def test_second_card_for_a_node_needs_rebuild_and_has_the_same_key(flash, fleet, card, tmp_path, monkeypatch):
    monkeypatch.setattr("neoctl.commands.flash.in_session", lambda *_, **__: [])  # it would look by mDNS
    flash("ridge", "--boot", card, "--yes", "--board", "pi-4")
    first, second = order_on(card, tmp_path / "1"), write_files(tmp_path / "second", boot_files())
    with pytest.raises(NeoError, match="give --rebuild"):
        flash("ridge", "--boot", second, "--yes")
    flash("ridge", "--boot", second, "--yes", "--rebuild", "--address", "10.0.0.7")
    assert order_on(second, tmp_path / "2").did == Credentials.load(tmp_path / "2/state").key.did == first.did
    assert is_restored(tmp_path / "2/state")
    assert nodes(fleet) == {"ridge": ("pi-4", "10.0.0.7:8883")}


def test_newest_signed_release_for_the_pi_is_the_base(flash, fleet, card, tmp_path, monkeypatch):
    store, signed = ReleaseStore(fleet), []
    for number, platform in enumerate(["aarch64-cp314", "aarch64-cp314", "x86_64-cp314"], 1):
        built = store.add(write_files(tmp_path / "files", {"app.py": f"x = {number}"}), "1", platform)
        signed.append(msgspec.structs.replace(built, number=number))
    monkeypatch.setattr(payload, "signed_releases", lambda _: signed)
    flash("ridge", "--boot", card, "--yes")
    base = unpacked((card / "neo/release.tar.gz").read_bytes(), tmp_path) / "base"
    assert (release_in(base), (base / "files/app.py").read_text()) == (signed[1], "x = 2")

    second = write_files(tmp_path / "second", boot_files())
    (store.folder_of(signed[1].cid) / "files/app.py").write_text("x = 9")
    with pytest.raises(NeoError, match="is damaged"):
        flash("creek", "--boot", second, "--yes")
    shutil.rmtree(store.folder_of(signed[1].cid))
    with pytest.raises(NeoError, match="is not on this host"):
        flash("creek", "--boot", second, "--yes")


def test_node_that_was_on_trial_here_is_looked_for_on_the_network(flash, fleet, card, monkeypatch):
    monkeypatch.setattr("neoctl.commands.flash.in_session", lambda *_, **__: [])
    app(["enroll", "ridge", "--fleet", str(fleet)], standalone_mode=False)
    flash("ridge", "--boot", card, "--yes", "--rebuild")
    assert nodes(fleet) == {"ridge": ("generic", "auto:8883")}


@pytest.mark.parametrize(
    ("found", "cause"),
    [("armv7l 32", "add arm_64bit=1"), ("x86_64 64", "is not a Pi"), ("aarch64 64 node", "a node already")],
)
def test_running_machine_that_cannot_be_this_node_is_left_alone(
    flash, fleet, tmp_path, monkeypatch, found, cause
):
    write_files(tmp_path, {"bin/ssh": f"#!/bin/sh\necho >> calls; echo Welcome; echo neo: {found}\n"})
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(NeoError, match=cause):
        flash("ridge", "--ssh", "board", "--yes")
    assert (nodes(fleet), (tmp_path / "calls").read_text()) == ({}, "\n")


def test_the_base_is_never_a_release_that_failed_and_by_choice_one_that_is_proven(flash, fleet, monkeypatch):
    signed = [Release(letter * 59, "1", "any", 1, 1, number) for number, letter in enumerate("bcd", 1)]
    monkeypatch.setattr(payload, "signed_releases", lambda _: signed)
    with open_fleet(fleet) as opened:
        owner = enrolment.load_owner_key()
        node = enrolment.enroll_machine(opened, owner, "node", "ridge", fleet / "ridge", {})

        def roll_out(release, outcome):
            with opened.ledger.transaction() as transaction:
                started = Started(release, release.number, ((node.did,),), (), 9, 9)
                ref = transaction.append(opened.credentials.key, started)
            with opened.ledger.transaction() as transaction:
                transaction.append(node, Verdict(proposal_id(ref), outcome))

        roll_out(signed[2], "failed")
        assert payload._most_trusted(opened) == signed[1]
        roll_out(signed[0], "healthy")
        assert payload._most_trusted(opened) == signed[0]


def test_a_line_that_config_txt_would_ignore_is_refused(flash, card):
    with pytest.raises(BadInput, match="would ignore 'dtoverlay w1-gpio'"):
        flash("ridge", "--boot", card, "--yes", "--config", "dtoverlay w1-gpio")


@pytest.mark.slow
def test_a_node_that_answers_is_not_rebuilt(rig, card):
    rig.add("ridge")
    rig.start("ridge")
    assert (
        "ridge answered just now" in rig.ctl("flash", "ridge", "--rebuild", "--boot", card, status=1).stderr
    )
