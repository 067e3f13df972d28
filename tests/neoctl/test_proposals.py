"""No command here is given a passphrase: proposals need only the host's own key."""

import csv
import json

from neoctl.printing import print_csv


def test_proposal_is_added_voted_accepted_and_done(rig):
    made = rig.json("proposals", "add", "Vent above 28 °C")
    assert made == {"id": made["id"], "text": "Vent above 28 °C", "status": "proposed", "votes": 0}
    assert rig.json("proposals", "vote", made["id"][:6].upper()) == made | {"votes": 1}
    assert rig.json("proposals", "accept", made["id"])["status"] == "accepted"
    rig.ctl("proposals", "done", made["id"])
    assert "is done" in rig.ctl("proposals", "reject", made["id"], status=1).stderr
    assert rig.json("proposals", "list") == [made | {"status": "done", "votes": 1}]


def test_text_stays_text_on_a_terminal_and_in_a_spreadsheet(rig):
    text = '=1+1,"[red]x[/red]"\x1b[2J\r\n@SUM(A1)'
    _, row = rig.ctl("proposals", "add", text).stdout.splitlines()
    assert row.endswith(r'=1+1,"[red]x[/red]"\x1b[2J\r\n@SUM(A1)')
    assert "\x1b" not in rig.ctl("ledger", "show").stdout

    exported = rig.ctl("ledger", "export", "--csv", "--kind", "proposal").stdout
    (record,) = csv.DictReader(exported.splitlines())
    assert json.loads(record["body"]) == {"text": text, "subject": ""}
    assert "\x1b" not in exported


def test_cell_that_a_spreadsheet_would_run_gets_an_apostrophe(capsys):
    print_csv([["=1", " +1", "-x", "@a", "a=1", -1]])
    assert capsys.readouterr().out == "'=1,' +1,'-x,'@a,a=1,-1\n"


def test_commands_at_once_on_one_folder_lose_nothing(rig):
    texts = [f"idea {number}" for number in range(4)]
    commands = [rig.ctl_in_background("proposals", "add", text, "--json") for text in texts]
    made = [json.loads(command.communicate(timeout=60)[0]) for command in commands]
    assert [proposal["text"] for proposal in made] == texts
    assert sorted(rig.json("proposals"), key=lambda proposal: proposal["text"]) == made
    rig.ctl("ledger", "verify")
