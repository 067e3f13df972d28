import pytest

from agent_neo.mesh.settings import ADDRESS, Address


@pytest.mark.parametrize(
    ("text", "host", "port"),
    [
        ("192.168.4.7", "192.168.4.7", 8883),
        ("192.168.4.7:1", "192.168.4.7", 1),
        ("Ridge-2.local:65535", "ridge-2.local", 65535),
        ("4th_field", "4th_field", 8883),
        ("[FD00::7]", "fd00::7", 8883),
        ("[0:0:0:0:0:0:0:1]:9000", "::1", 9000),
    ],
)
def test_address_is_read_and_prints_as_it_can_be_read_again(text, host, port):
    address = ADDRESS.parse(text)
    assert address == Address(host, port) == ADDRESS.parse(str(address))


def test_empty_address_is_none():
    assert ADDRESS.parse("") is None


@pytest.mark.parametrize(
    "text",
    [
        *("8883", ":8883", "pi:", "pi:0", "pi:65536", "pi:-1", "pi:80:80"),
        *("mqtts://pi", "pi/x", "pi x", "pi\n", "pí", "pi..local", "-", "x" * 64),
        *("192.168.4", "192.168.4.256", "192.168.4.7.8883", "192.168.04.7"),
        *("fd00::7", "[fd00::7", "[:::]", "[abc]", "[..]", "[192.168.4.7]"),
    ],
)
def test_mistyped_address_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match="HOST:PORT, such as"):
        ADDRESS.parse(text)


def test_only_this_machines_own_addresses_are_loopback():
    own = ["localhost", "LOCALHOST:1", "127.0.0.1", "127.8.9.10", "[::1]", "[0::1]"]
    others = ["128.0.0.1", "127.0.0.1.example", "localhost.example", "[fd00::1]"]
    assert [text for text in own + others if ADDRESS.parse(text).is_loopback] == own
