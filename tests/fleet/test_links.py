"""Splits, link reports and metered links, as an owner meets them."""

import pytest

from neoctl import sample
from tests.rig import eventually


def test_split_shows_in_status_and_ends_when_the_sides_are_joined(rig):
    rig.add("a", peers="b")
    rig.add("b", peers="a")
    rig.add("c", peers="nobody")
    rig.start("a", "b", "c")
    eventually(lambda: rig.json("status")["sides"] == [["a", "b"], ["c"]])
    shown = rig.ctl("status")
    assert (
        "DUPLICATES" in shown.stdout
        and "split into 2 sides, which only this host joins: a, b | c" in shown.stderr
    )

    rig.ctl("config", "set", "peers", "b", "--node", "c")

    eventually(lambda: rig.json("status")["sides"] == [["a", "b", "c"]])
    links = {link["peer"]: link for link in rig.json("links", "b")["links"]}
    assert sorted(links) == ["a", "c"] and links["c"]["received_bytes"] > 0 < links["c"]["rtt_ms"]
    assert "python" in rig.status()["c"]["can"]


@pytest.mark.slow
def test_side_that_is_out_of_reach_is_named_as_a_group(rig):
    rig.add("near", peers="bridge")
    rig.add("bridge", peers="near")
    rig.add("far", peers="bridge", listens=False)
    rig.start("near", "bridge", "far")
    rig.kill("bridge")
    eventually(lambda: rig.json("status")["cut_off"] == [["far", "bridge"]])
    assert "may be split: far, bridge" in rig.ctl("status").stderr


@pytest.mark.slow
def test_job_crosses_a_metered_link_only_once_the_owner_allows_it(rig):
    rig.add("base")
    rig.add("remote", listens=False)
    assert "has no metered link" in rig.ctl("allow", "remote", 5, status=2).stderr
    rig.ctl("config", "set", "metered", "base", "--node", "remote")
    rig.start("base", "remote")
    eventually(lambda: [link["carries"] for link in rig.json("links", "remote")["links"]] == ["small"])

    refused = rig.ctl("run", sample.MODEL, sample.IMAGES, "--on", "remote", status=1)
    assert "only by a metered link" in refused.stderr
    rig.ctl("allow", "remote", 5)
    eventually(lambda: rig.json("links", "base")["links"][0]["carries"] == "all")

    assert {result["node"] for result in rig.run(sample.MODEL, sample.IMAGES, "--on", "remote").values()} == {
        "remote"
    }
    assert rig.json("links", "remote")["metered"]["extra_bytes"] > sample.MODEL.stat().st_size
    assert "of the 5 MB approved" in rig.ctl("links", "remote").stderr
