from itertools import product

import pytest
from paho.mqtt.client import topic_matches_sub

from agent_neo.mesh.transports import topics

LEVELS = [("neo", "other"), ("up", "down", "x"), ("node", "ann", "bob", ""), ("1f", "", "1f/deeper")]
TOPICS = ["/".join(parts[:depth]) for parts in product(*LEVELS) for depth in (1, 2, 3, 4)]


def listed(access_list, user, topic, writing):
    """Reads the list as Mosquitto does: patterns are for everyone, and a denial beats any grant."""
    section, granted = None, set()
    for line in access_list.splitlines():
        match line.split():
            case ["user", section]:
                pass
            case [kind, access, pattern] if kind == "pattern" or section == user:
                if topic_matches_sub(pattern.replace("%u", user), topic):
                    granted.add(access)
    return "deny" not in granted and ("write" if writing else "read") in granted


@pytest.mark.parametrize("writing", [True, False])
@pytest.mark.parametrize("user", ["node", "ann"])
def test_both_brokers_are_given_the_same_rules(user, writing):
    access_list = topics.mosquitto_access_list("node", ["bob"])
    # The list cannot withhold its patterns from the node, which so may also talk to itself.
    compared = {topic for topic in TOPICS if not (user == "node" and "/node/" in topic)}
    allowed = {topic for topic in compared if topics.may_use(topic, did=user, node="node", writing=writing)}
    assert allowed == {topic for topic in compared if listed(access_list, user, topic, writing)} != set()


def test_revoked_member_is_denied_its_own_pair():
    for revoked, allowed in ([], True), (["bob"], False):
        access_list = topics.mosquitto_access_list("node", revoked)
        assert listed(access_list, "bob", topics.up("bob", "1f"), writing=True) is allowed
        assert listed(access_list, "bob", topics.down("bob", "1f"), writing=False) is allowed


@pytest.mark.parametrize("subscription", ["#", "neo/#", "neo/+/ann/1f", topics.ALL_UP, topics.ALL_DOWN])
def test_member_cannot_listen_to_others_through_a_wildcard(subscription):
    assert not topics.may_use(subscription, did="ann", node="node", writing=False)


def test_node_may_listen_to_all_who_dial_it():
    assert topics.may_use(topics.ALL_UP, did="node", node="node", writing=False)


@pytest.mark.parametrize("channel", ["+", "#", "a+b"])
def test_nobody_may_write_to_a_wildcard_since_it_could_not_be_answered(channel):
    assert not topics.may_use(topics.up("ann", channel), did="ann", node="node", writing=True)


def test_topic_names_its_speaker():
    assert topics.speaker(topics.up("did:key:z6Mk", "1f")) == ("did:key:z6Mk", "1f")
