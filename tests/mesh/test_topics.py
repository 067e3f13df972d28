from itertools import product

import pytest
from paho.mqtt.client import topic_matches_sub

from agent_neo.mesh.transports import topics

ENDS = ["node", "ann", "bob", "anns-client", "bobs-client", "", "anns-client/deeper"]
TOPICS = ["/".join(parts) for parts in product(["neo/hello", "neo", "u", "d", "x"], ENDS)]


def listed(access_list, user, topic, writing):
    """Reads the list as Mosquitto does: patterns are for everyone, and a denial beats any grant."""
    section, granted = None, set()
    for line in access_list.splitlines():
        match line.split():
            case ["user", section]:
                pass
            case [kind, access, pattern] if kind == "pattern" or section == user:
                if topic_matches_sub(pattern.replace("%u", user).replace("%c", f"{user}s-client"), topic):
                    granted.add(access)
    return "deny" not in granted and ("write" if writing else "read") in granted


def may_use(user, topic, writing, client=None):
    return topics.may_use(topic, did=user, client=client or f"{user}s-client", node="node", writing=writing)


@pytest.mark.parametrize("writing", [True, False])
@pytest.mark.parametrize("user", ["node", "ann"])
def test_both_brokers_are_given_the_same_rules(user, writing):
    access_list = topics.mosquitto_access_list("node", ["bob"])
    # The list cannot withhold its patterns from the node, which so may also greet itself.
    compared = set(TOPICS) - {topics.hello("node")}
    allowed = {topic for topic in compared if may_use(user, topic, writing)}
    assert allowed == {topic for topic in compared if listed(access_list, user, topic, writing)} != set()


def test_revoked_member_is_denied_its_own_topics():
    for revoked, allowed in ([], True), (["bob"], False):
        access_list = topics.mosquitto_access_list("node", revoked)
        assert listed(access_list, "bob", topics.hello("bob"), writing=True) is allowed
        assert listed(access_list, "bob", topics.down("bobs-client"), writing=False) is allowed


@pytest.mark.parametrize("subscription", ["#", "d/#", topics.ALL_HELLOS, topics.ALL_UP, topics.ALL_DOWN])
def test_member_cannot_listen_to_others_through_a_wildcard_even_as_its_client_id(subscription):
    assert not may_use("ann", subscription, writing=False, client=subscription[-1])


def test_node_may_listen_to_all_who_dial_it():
    assert may_use("node", topics.ALL_UP, writing=False) and may_use("node", topics.ALL_HELLOS, writing=False)
