"""What the two MQTT peers share."""

from collections.abc import Callable

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

HOME = "127.0.0.1"
PORT = 1883
KEEPALIVE_S = 10  # as often as Agent Neo pings
RETRY_S = (1, 4)


def connect(host: str, name: str, topic: str, qos: int, heard: Callable[[str, bytes], None]) -> Client:
    """It reconnects by itself. With QoS 1, the broker keeps its messages meanwhile."""
    client = Client(CallbackAPIVersion.VERSION2, client_id=name, clean_session=qos == 0)

    def subscribe(*_: object) -> None:
        client.subscribe(topic, qos)

    client.on_connect = subscribe
    client.on_message = lambda _, __, message: heard(message.topic, bytes(message.payload))
    client.reconnect_delay_set(*RETRY_S)
    client.connect_async(host, PORT, KEEPALIVE_S)
    return client
