import errno
import io
import json
import os
import shutil
import tarfile
import zlib
from pathlib import Path

import pytest

from agent_neo.housekeeping.restored import is_restored
from agent_neo.ledger.checkpoints import fleet_batches
from agent_neo.mesh.settings import PEERS
from agent_neo.runtime.errors import BadInput, Damaged, NeoError
from agent_neo.runtime.guarded import save_state
from neoctl import packing, unpacking, vault
from neoctl.fleet import open_fleet
from neoctl.vault import HEADER_BYTES, PIECE_BYTES, SEALED_PIECE_BYTES, Decrypter, Encrypter
from tests.rig import PASSPHRASE, eventually, json_lines, neoctl

SECRET = {"NEO_PASSPHRASE": PASSPHRASE}


@pytest.fixture(autouse=True)
def cheap_scrypt(monkeypatch):
    """Only in this process: what the real `neoctl` makes has the real cost."""
    monkeypatch.setattr("agent_neo.identity.keystore._SCRYPT_COST", 16)
    monkeypatch.setattr(vault, "SCRYPT_COST", 16)


def encrypted(content):
    file = io.BytesIO()
    encrypter = Encrypter(file.write, PASSPHRASE, "host")
    encrypter.write(content)
    encrypter.finish()
    return file.getvalue()


def opened(data, passphrase=PASSPHRASE):
    decrypter = Decrypter(io.BytesIO(data), "the file")
    decrypter.unlock(passphrase)
    return decrypter


def decrypted(data, size):
    decrypter = opened(data)
    content = decrypter.read(size)
    decrypter.finish()
    return content


def flipped(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]


def with_header_field(data, offset, field):
    header = data[:offset] + field + data[offset + len(field) : HEADER_BYTES - 4]
    return header + zlib.crc32(header).to_bytes(4, "little") + data[HEADER_BYTES:]


def saved(folder, path, role="host"):
    packing.pack(folder, role, path, PASSPHRASE)
    return path


def copied(folder, scratch, role="host"):
    """By way of a backup."""
    contents = packing.pack(folder, role, scratch / "copy.neo", PASSPHRASE)
    unpacking.unpack(opened((scratch / "copy.neo").read_bytes()), scratch / "copy")
    return scratch / "copy", contents.remarks


def files(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def records(folder):
    return json_lines(neoctl("ledger", "export", "--state", folder).stdout)


def epochs(rows, author):
    return {row["epoch"] for row in rows if row["author"] == author}


# The encrypted file

SIZE = 3 * PIECE_BYTES + 5


@pytest.fixture
def sound():
    return encrypted(os.urandom(SIZE))


@pytest.mark.parametrize("size", [0, 1, PIECE_BYTES - 1, PIECE_BYTES, PIECE_BYTES + 1])
def test_any_length_comes_back(size):
    content = os.urandom(size)
    assert decrypted(encrypted(content), size) == content


def test_a_flipped_byte_is_called_damage_wherever_it_is(sound):
    for offset in [*range(HEADER_BYTES + 20), *range(HEADER_BYTES, len(sound), 4099), len(sound) - 1]:
        with pytest.raises(Damaged, match="is damaged"):
            decrypted(flipped(sound, offset), SIZE)


def test_a_file_cut_anywhere_is_called_cut_short(sound):
    between_pieces = range(HEADER_BYTES, len(sound), SEALED_PIECE_BYTES)
    for size in [*range(HEADER_BYTES + 20), *between_pieces, len(sound) - 1]:
        with pytest.raises(Damaged, match=f"cut short, after {size:,} bytes"):
            decrypted(sound[:size], SIZE)


def test_pieces_swapped_dropped_repeated_or_added_are_refused(sound):
    starts = range(HEADER_BYTES, len(sound), SEALED_PIECE_BYTES)
    pieces = [sound[start : start + SEALED_PIECE_BYTES] for start in starts]
    for order in ([1, 0, 2, 3], [0, 1, 3], [0, 0, 1, 2, 3]):
        with pytest.raises(Damaged, match="out of order"):
            decrypted(sound[:HEADER_BYTES] + b"".join(pieces[n] for n in order), SIZE)
    with pytest.raises(Damaged, match="added after its end"):
        decrypted(sound + b"\0", SIZE)


@pytest.mark.parametrize(
    ("offset", "field", "reason"),
    [
        (8, (2).to_bytes(4, "little"), "format version 2"),
        (12, b"node", "does not open"),
        *((16, cost.to_bytes(4, "little"), "scrypt cost") for cost in (0, 1, 17, 2**21)),
    ],
)
def test_a_rewritten_header_is_refused(sound, offset, field, reason):
    with pytest.raises(NeoError, match=reason):
        opened(with_header_field(sound, offset, field))


# Saving


def test_state_comes_back_privately_and_the_rest_is_left_out(rig, tmp_path):
    rig.add("ridge")
    node = rig.state("ridge")
    kept = ["board.toml", "blobs/v1/b", "ledger/notes", "ledger/cache/book", "mine/broker", "é " + "x" * 200]
    left = ["neod.pid", "broker/acl", "locks/job", "sim/led", "ledger/cache/catalog", "blobs/v1/a.unfinished"]
    for name in kept + left:
        (node / name).parent.mkdir(parents=True, exist_ok=True)
        (node / name).write_text(name)
    os.mkfifo(node / "sim" / "button")
    os.utime(node / "blobs/v1/b", (1000, 1000))
    before = files(rig.folder)

    copy, remarks = copied(rig.folder, tmp_path)

    local = ("/epoch", "/anchor", ".lock", "/serial-number", *left)
    expected = {name: data for name, data in before.items() if not name.endswith(local)}
    found = files(copy)
    assert found.pop("nodes/ridge/restored") and found == expected and not remarks
    assert not (copy / "nodes/ridge/sim/button").exists()
    assert (copy / "nodes/ridge/blobs/v1/b").stat().st_mtime == 1000
    for path in [copy, *copy.rglob("*"), tmp_path / "copy.neo"]:
        assert path.stat().st_mode & 0o777 == (0o700 if path.is_dir() else 0o600), path


def test_links_are_followed_aloud_and_a_broken_one_stops_the_backup(rig, tmp_path):
    disk = rig.inputs({"block": b"on another disk"})
    (rig.folder / "blobs").symlink_to(disk)
    (rig.folder / "up").symlink_to(tmp_path)
    copy, (followed, left_out) = copied(rig.folder, tmp_path)
    assert files(copy)["blobs/block"] == b"on another disk" and not (copy / "blobs").is_symlink()
    assert str(disk) in followed and left_out.startswith(f"Left out {rig.folder / 'up'}")

    shutil.rmtree(disk)
    with pytest.raises(NeoError, match="which is not there"):
        saved(rig.folder, tmp_path / "second.neo")
    assert not [*tmp_path.glob("second.neo"), *tmp_path.glob("*.unfinished")]


def test_backups_kept_in_the_folder_do_not_nest(rig, tmp_path):
    saved(rig.folder, rig.folder / "monday")
    copy, (remark,) = copied(rig.folder, rig.folder)
    assert "monday, which is itself a backup" in remark
    assert not [*copy.glob("monday"), *copy.glob("*.neo"), *copy.glob("*.unfinished")]
    with pytest.raises(BadInput, match="would not last"):
        packing.require_free(rig.folder / "ledger" / "tuesday", rig.folder)


@pytest.mark.parametrize("has_links", [True, False])
def test_a_file_that_appears_meanwhile_is_not_overwritten(rig, tmp_path, monkeypatch, has_links):
    def no_links(*paths):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not has_links:
        monkeypatch.setattr(os, "link", no_links)
    first = saved(rig.folder, tmp_path / "fleet.neo").read_bytes()
    with pytest.raises(NeoError, match="never overwrites"):
        saved(rig.folder, tmp_path / "fleet.neo")
    assert (tmp_path / "fleet.neo").read_bytes() == first and not list(tmp_path.glob("*.unfinished"))


@pytest.mark.parametrize("moment", ["ledger", "ledger/ring", "ledger/sealed", "ledger/sealed/*"])
def test_sealing_and_merging_meanwhile_lose_no_record(rig, tmp_path, monkeypatch, moment):
    rig.add("ridge")
    put, written = packing._Packer._put, []
    monkeypatch.setattr(packing, "_hosts_lock", lambda home: io.BytesIO())  # as for a running node

    def write(laps):
        with open_fleet(rig.folder) as fleet:
            for _ in range(laps):
                with fleet.ledger.writing() as scribe:
                    scribe.seal()
                with fleet.ledger.transaction() as transaction:
                    transaction.append(
                        fleet.credentials.key, fleet.settings.change(PEERS, fleet.member("ridge"), "")
                    )
            return {log: held.spans for log, held in fleet.ledger.store.logs.items()}

    def put_then_write(packer, path, *rest):
        put(packer, path, *rest)
        if not written and path in rig.folder.glob(moment):
            written.append(write(laps=8))

    before = write(laps=3)
    monkeypatch.setattr(packing._Packer, "_put", put_then_write)
    copy, _ = copied(rig.folder, tmp_path)
    save_state(copy / "spare" / "fleet", [])  # it would hide a loss
    with open_fleet(copy) as fleet:
        store = fleet.ledger.store
        assert written and not fleet.ledger.incidents and not store.missing()
        assert not any(spans - store.held(log).spans for log, spans in before.items())


# Restoring


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, tarfile.REGTYPE) for name in ("../../../out", "a/../../../../out", "{}/out", "first", "")),
        *(("odd", kind) for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE)),
    ],
)
def test_names_in_a_backup_are_only_data(tmp_path, name, kind):
    archive, entry = io.BytesIO(), tarfile.TarInfo(name.format(tmp_path))
    entry.type, entry.linkname = kind, str(tmp_path)
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(tarfile.TarInfo("first"))
        tar.addfile(entry)
    with pytest.raises(Damaged, match="cannot be restored safely"):
        unpacking.unpack(opened(encrypted(archive.getvalue())), tmp_path / "target")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("content", [b"", b"no archive" * 100])
def test_a_file_that_holds_no_member_is_refused(tmp_path, content):
    with pytest.raises(Damaged):
        unpacking.unpack(opened(encrypted(content)), tmp_path / "target")
    assert not list(tmp_path.iterdir())


def test_a_disk_that_fills_at_any_step_is_left_as_it_was(rig, tmp_path, monkeypatch):
    data, target = saved(rig.folder, tmp_path / "fleet.neo").read_bytes(), tmp_path / "new" / "fleet"

    def fsync(descriptor):
        if not next(syncs_left, False):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    for allowed in range(200):
        syncs_left = iter([True] * allowed)
        try:
            unpacking.unpack(opened(data), target)
            break
        except NeoError as error:
            assert "No space left" in str(error) and not target.parent.exists()
    assert allowed > 20 and (target / "member.json").exists()


def test_what_a_killed_restore_left_is_cleared_by_the_next(rig, tmp_path):
    leftover = tmp_path / "copy" / "restore.unfinished"
    (leftover / "files").mkdir(parents=True)
    (leftover / "files" / "key.pem").write_text("half")
    copy, _ = copied(rig.folder, tmp_path)
    assert files(copy)["key.pem"] == files(rig.folder)["key.pem"] and not leftover.exists()


# The commands


@pytest.mark.slow
def test_a_running_node_moves_to_another_board(rig, tmp_path):
    def board_is(serial):
        return serial in rig.ctl("config", "get", "serial", "--node", "ridge").stdout

    rig.add("ridge")
    node, old, file = rig.state("ridge"), tmp_path / "old card", tmp_path / "ridge.neo"
    rig.start("ridge")
    eventually(lambda: board_is((node / "sim/serial-number").read_text().strip()))
    rig.run(rig.skill("def run(data):\n    return len(data)\n"), rig.inputs({"clip": b"dawn"}))
    before = records(node)
    assert any(row["log"] == "journal" and row["author"] == "ridge" for row in before)
    nowhere = {"NEO_FLEET": str(tmp_path / "no fleet")}
    neoctl("backup", file, "--state", node, **SECRET, **nowhere)
    rig.stop("ridge")
    node.rename(old)

    report = json.loads(neoctl("restore", file, "--state", node, "--json", **SECRET, **nowhere).stdout)
    assert (report["role"], report["nodes"]) == ("node", [str(node)]) and is_restored(node)
    restored = records(node)  # before any peer could resend them
    assert all(row in restored for row in before)
    (node / "sim/serial-number").write_text("00000000feedf00d\n")
    rig.start("ridge")
    eventually(lambda: board_is("00000000feedf00d"))
    assert rig.status()["ridge"]["state"] == "active"
    after = records(node)
    assert len(epochs(after, "ridge") - epochs(before, "ridge")) == 1
    assert not any(row["branch"] for row in after)
    neoctl("ledger", "verify", "--state", node)


def test_a_restored_host_has_the_owners_key_and_does_not_fork(rig, tmp_path):
    rig.add("ridge")
    file, copy = tmp_path / "fleet.neo", tmp_path / "empty"
    copy.mkdir()
    made = rig.json("backup", file, NEO_PASSPHRASE="the backup's own")
    report = rig.json("restore", file, "--fleet", copy, NEO_PASSPHRASE="the backup's own")
    assert (report["files"], report["bytes"]) == (made["files"], made["bytes"])
    assert report["nodes"] == [str(copy / "nodes" / "ridge")] and not is_restored(copy)

    rig.ctl("enroll", "marsh", **SECRET)
    rig.ctl("enroll", "brook", "--fleet", copy, **SECRET)
    with open_fleet(rig.folder) as original, open_fleet(copy) as restored:
        original.ledger.take_fleet_logs(fleet_batches(restored.ledger.store))
        assert {node.name for node in original.own_nodes()} == {"ridge", "marsh", "brook"}
        own = [log for log in original.ledger.store.logs if log.author == original.me.did]
        assert len({log.epoch for log in own}) == 2 and not any(log.branch for log in own)


def test_each_refusal_names_its_cause_and_changes_nothing(rig, tmp_path):
    rig.add("ridge")
    node, new = rig.state("ridge"), tmp_path / "new"
    of_fleet, of_node = saved(rig.folder, tmp_path / "fleet.neo"), saved(node, tmp_path / "node.neo", "node")
    (tmp_path / "cut").write_bytes(of_fleet.read_bytes()[:-1])
    before = files(tmp_path)
    for arguments, passphrase, status, reason in [
        (("backup", of_fleet), PASSPHRASE, 1, "never overwrites"),
        (("backup", new), "", 2, "Set NEO_PASSPHRASE"),
        (("backup", new, "--state", rig.folder), PASSPHRASE, 2, "a fleet's folder, not a node's"),
        (("restore", of_fleet), PASSPHRASE, 1, "not an empty folder"),
        (("restore", of_fleet, "--state", new), PASSPHRASE, 2, "a fleet's backup, not a node's"),
        (("restore", of_node, "--fleet", new), PASSPHRASE, 2, "a node's backup, not a fleet's"),
        (("restore", of_fleet, "--fleet", new), "wrong", 1, "passphrase does not open"),
        (("restore", tmp_path / "cut", "--fleet", new), PASSPHRASE, 1, "cut short"),
        (("restore", Path(__file__), "--fleet", new), PASSPHRASE, 2, "not a backup"),
    ]:
        assert reason in rig.ctl(*arguments, status=status, NEO_PASSPHRASE=passphrase).stderr
    assert files(tmp_path) == before and not new.exists()
