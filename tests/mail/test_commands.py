"""The real `neoctl`, and real nodes. No command that handles mail is given a passphrase."""

import json
import subprocess

import pytest

from agent_neo.runtime.limits import MESSAGE_BYTES_MAX
from tests.rig import BIN, PASSPHRASE, environment, eventually

SECRET = "The gate code is 4711-marmalade"
ANSWER = "Thanks, the key is under the rhubarb"


def enroll_ben(rig):
    folder = rig.scratch / "ben"
    secrets = {"NEO_PASSPHRASE": PASSPHRASE, "NEO_NEW_PASSPHRASE": PASSPHRASE}
    rig.ctl("enroll", "ben", "--role", "owner", "--out", folder, **secrets)
    return {"NEO_FLEET": str(folder)}


def enroll_host(rig, name, **owner):
    rig.ctl("enroll", name, "--role", "host", "--out", rig.scratch / name, NEO_PASSPHRASE=PASSPHRASE, **owner)
    return {"NEO_FLEET": str(rig.scratch / name)}


def piped(rig, data, *arguments):
    command = [BIN / "neoctl", *arguments, "--fleet", rig.folder]
    return subprocess.run(command, input=data, env=environment(), capture_output=True, timeout=60)


def gists(messages):
    return [(message["from"], message["to"], message["state"], message["text"]) for message in messages]


def files_with(folder, text):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    return [path for path in files if text.encode() in path.read_bytes()]


def test_message_waits_on_a_relay_that_cannot_read_it_and_is_answered(rig):
    rig.add("relay")
    ben = enroll_ben(rig)
    rig.start("relay")
    assert rig.json("inbox", **ben) == []

    sent = rig.json("send", "ben", SECRET)

    assert gists(rig.json("inbox", "list", **ben)) == [("owner", "ben", "unread", SECRET)]
    answer = rig.json("inbox", "reply", sent["id"][:6], ANSWER, **ben)
    assert (answer["reply_to"], answer["thread"]) == (sent["id"], sent["id"])
    assert gists(rig.json("inbox", "read", sent["id"], "--thread")) == [
        ("owner", "ben", "sent", SECRET),
        ("ben", "owner", "read", ANSWER),
    ]
    assert [record["kind"] for record in rig.records("relay", "mail")] == ["mail.sent"] * 2
    assert not files_with(rig.scratch, SECRET) and not files_with(rig.scratch, ANSWER)


@pytest.mark.slow
def test_message_crosses_a_third_owners_node_after_everyone_was_offline(rig_on_each_broker):
    rig = rig_on_each_broker
    rig.add("relay")
    ben, cy = enroll_ben(rig), {"NEO_FLEET": str(rig.scratch / "cy")}
    secrets = {"NEO_PASSPHRASE": PASSPHRASE, "NEO_NEW_PASSPHRASE": PASSPHRASE}
    rig.ctl("enroll", "cy", "--role", "owner", "--out", rig.scratch / "cy", **secrets)
    rig.ctl("enroll", "barn", "--board", "simulated", "--out", rig.state("barn"), **secrets, **ben)
    rig.start("relay")
    for host in (ben, cy):
        rig.ctl("members", **host)

    assert "No node was dialled" in rig.ctl("send", "ben", SECRET, "--offline", **cy).stderr
    rig.ctl("send", "barn", ANSWER, **cy)
    rig.kill("relay")
    rig.start("relay", "barn")
    eventually(lambda: len(rig.records("barn", "mail.sent")) == 2)
    assert rig.json("inbox") == rig.json("inbox", "--state", rig.state("relay")) == []
    rig.stop("relay")

    assert gists(rig.json("inbox", "--state", rig.state("barn"))) == [("cy", "barn", "received", ANSWER)]
    first, second = rig.json("inbox", **ben)
    assert gists([first, second]) == [("cy", "ben", "unread", SECRET), ("cy", "barn", "unread", ANSWER)]
    assert SECRET in rig.ctl("inbox", "read", first["id"], **ben).stdout
    assert rig.json("inbox", "--unread", **ben) == [second]
    assert not rig.ctl("ledger", "export", "--kind", "mail.read", **cy).stdout
    # Sealed files are compressed, so the records are searched as well as the bytes.
    exported = rig.ctl("ledger", "export", "--state", rig.state("relay")).stdout
    assert "mail.sent" in exported and SECRET not in exported
    assert not files_with(rig.scratch, SECRET) and not files_with(rig.scratch, ANSWER)


@pytest.mark.slow
def test_later_host_is_given_earlier_messages_and_a_revoked_one_no_new_ones(rig):
    rig.add("relay")
    ben = enroll_ben(rig)
    rig.start("relay")
    rig.ctl("send", "ben", SECRET)
    rig.ctl("inbox", **ben)
    rig.ctl("inbox")
    tablet = enroll_host(rig, "tablet", **ben)
    assert "no key yet to 1 message" in rig.ctl("inbox", **tablet).stderr

    assert "Passed" not in rig.ctl("inbox", "--offline", **ben).stderr
    assert "1 earlier message on to tablet" in rig.ctl("inbox", **ben).stderr

    assert gists(rig.json("inbox", **tablet)) == [("owner", "ben", "unread", SECRET)]
    rig.ctl("send", "owner", "from the tablet", **tablet)
    rig.ctl("revoke", "tablet", NEO_PASSPHRASE=PASSPHRASE, **ben)
    sent = rig.json("send", "ben", ANSWER)
    bodies = {record["body"]["id"]: record["body"] for record in rig.records("relay", "mail.sent")}
    assert bodies[sent["id"]]["readers"] == 2
    assert "ben (revoked host)" in rig.ctl("inbox").stdout
    rig.ctl("revoke", "ben", NEO_PASSPHRASE=PASSPHRASE)
    assert "has been revoked" in rig.ctl("inbox", "reply", sent["id"], "hello?", status=1).stderr


@pytest.mark.slow
def test_text_from_standard_input_stays_text(rig):
    text = "=1+1 [red]é\x1b[2J\x9b\rover\r\n\nFrom:      nobody"
    sent = json.loads(piped(rig, f"{text}\n".encode(), "send", "owner", "--json").stdout)

    assert rig.json("inbox", "read", sent["id"].upper()) == sent and sent["text"] == text
    shown = rig.ctl("inbox", "read", sent["id"]).stdout
    assert shown.endswith("\n    =1+1 [red]é\\x1b[2J\\x9b\\rover\n\n    From:      nobody\n")
    _, row = rig.ctl("inbox").stdout.splitlines()
    assert row.endswith("sent   =1+1 [red]é\\x1b[2J\\x9b over From: nobody")


@pytest.mark.slow
def test_bad_input_is_refused_and_records_nothing(rig):
    assert "Did you mean owner?" in rig.ctl("send", "onwer", "hello", status=2).stderr
    assert "is empty" in rig.ctl("send", "owner", status=2).stderr
    assert "No message here" in rig.ctl("inbox", "reply", "ffff", "hello", status=2).stderr
    assert "not a node's folder" in rig.ctl("inbox", "--state", rig.folder, status=2).stderr
    for data, cause in ((b"\xff", b"not UTF-8"), (b"x" * MESSAGE_BYTES_MAX + b"\r\nmore", b"Shorten it")):
        done = piped(rig, data, "send", "owner")
        assert done.returncode == 2 and cause in done.stderr
    assert rig.json("inbox") == []
