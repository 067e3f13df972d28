import pytest

from agent_neo.runtime.errors import BadInput
from neoctl.flashing.roster import Plan, plans_for


def read(folder, data):
    (folder / "nodes.csv").write_bytes(data)
    return plans_for([], folder / "nodes.csv", Plan(board="pi-5"))


@pytest.mark.parametrize(
    "data",
    [
        b"name,board\nridge,pi-4\ncreek,\n",
        b"\xef\xbb\xbfName;Board\r\nRidge;pi-4\r\n;\r\ncreek\r\n",
        b"Our nodes, 2027\n\nNode name\tBOARD\tNotes\nridge \t pi-4\tp\xe5 toppen\ncreek\t\t\n",
        b'sep=,\r"board","notes","name"\r"pi-4","two\rlines","ridge"\r,,creek',
    ],
)
def test_table_is_read_as_people_save_it(tmp_path, data):
    assert read(tmp_path, data) == [Plan("ridge", "pi-4"), Plan("creek", "pi-5")]


def test_board_file_is_found_beside_the_table(tmp_path):
    (tmp_path / "a.toml").write_text("idle_w = 1.5")
    (plan,) = read(tmp_path, b"name,Board file\nridge,a.toml")
    assert plan.hardware.idle_w == 1.5


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"ridge\ncreek\n", "no column called `name`"),
        ("name\nridge".encode("utf-16"), "save it as UTF-8"),
        (b"name\n", "Name the nodes"),
        (b"name,board\nridge,pi-4\ncreek,pi-6", "line 3"),
        (b"name,board\n,pi-4", "line 2"),
        (b'name,notes\na,"5 inch\nb,x', "never closed"),
        (b"name,board\na,pi-4,10.0.0.2", "more cells"),
        (b"name,Wi-Fi\na,camp", "give that option"),
        (b"name,board\na,simulated", "no use on a Pi"),
        (b"name,node\na,b", "two columns"),
        (b"name\nridge\nRIDGE", "name ridge"),
        (b"name,address\na,10.0.0.7\nb,10.0.0.7:8883", "address 10.0.0.7"),
        (b"name,board_file\na,gone.toml", "no file"),
    ],
)
def test_mistake_is_named(tmp_path, data, cause):
    with pytest.raises(BadInput, match=cause):
        read(tmp_path, data)
