"""A sensor that publishes to an MQTT broker, as Tasmota, ESPHome and Zigbee2MQTT devices do."""

from collections import deque
from threading import Event, Thread

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from agent_neo.hardware.sections import SensorSection
from agent_neo.hardware.sensors.payload import number_in
from agent_neo.runtime.clock import Clock

CONNECT_WITHIN_S = 3.0
_PAYLOAD_BYTES_MAX = 16_384


class MqttSensor:
    """Gives each message at most once, and only the newest. paho's thread reconnects by itself."""

    def __init__(self, section: SensorSection, clock: Clock) -> None:
        self._section = section
        self._clock = clock
        self._heard_s = clock.now_s()
        self._unread: deque[bytes] = deque(maxlen=1)
        self._trouble: str | None = "does not answer"
        self._nonsense: str | None = None
        self._has_tried = Event()
        self._client = client = Client(CallbackAPIVersion.VERSION2)
        client.username_pw_set(section.username, section.password)
        client.on_connect = lambda _client, _data, _flags, reason, _more: self._connected(reason)
        client.on_subscribe = lambda _client, _data, _id, reasons, _more: self._subscribed(reasons[0])
        client.on_connect_fail = lambda *_: self._note("cannot be reached")
        client.on_disconnect = lambda *_: self._note(self._trouble or "closed the connection")
        client.on_message = lambda _client, _data, message: self._received(message)
        client.connect_async(section.host, section.port)
        Thread(target=self._listen, name="MQTT sensor", daemon=True).start()

    def read(self) -> float | None:
        section = self._section
        self._has_tried.wait(CONNECT_WITHIN_S)
        if self._unread:
            try:
                self._nonsense = None
                return number_in(self._unread.pop(), section.field)
            except ValueError as error:
                self._nonsense = str(error)  # a fault until the next message, not only until the next read
        if self._trouble:
            raise OSError(f"the broker at {section.host}:{section.port} {self._trouble}")
        if self._clock.now_s() - self._heard_s > section.silent_after_s:
            raise OSError(f"nothing was published to {section.topic} for over {section.silent_after_s:g} s")
        if self._nonsense:
            raise ValueError(self._nonsense)
        return None

    def close(self) -> None:
        self._client.disconnect()  # which ends the thread; joining it could wait for a name lookup

    def _listen(self) -> None:
        try:
            self._client.loop_forever(retry_first_connection=True)
        except Exception as error:  # paho lets all kinds escape from a bad name or packet
            self._note(f"cannot be used until neod is restarted: {error}")

    def _connected(self, reason: ReasonCode) -> None:
        if reason.is_failure:
            self._note(f"refuses this `username` and `password` ({reason})")
        else:
            self._client.subscribe(str(self._section.topic))

    def _subscribed(self, reason: ReasonCode) -> None:
        self._note("refuses the subscription" if reason.is_failure else None)

    def _received(self, message: MQTTMessage) -> None:
        if not message.retain:  # the broker's stored copy may be months old
            self._heard_s = self._clock.now_s()
            self._unread.append(bytes(message.payload[:_PAYLOAD_BYTES_MAX]))

    def _note(self, trouble: str | None) -> None:
        self._trouble = trouble
        self._has_tried.set()
