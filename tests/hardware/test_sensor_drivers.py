import subprocess
from contextlib import ExitStack, closing, suppress

import psutil
import pytest
from paho.mqtt.publish import single

from agent_neo.hardware.board import Board, SensorSection
from agent_neo.hardware.devices import Devices
from agent_neo.ledger.record import Record
from agent_neo.ledger.storage.columns import pack, unpack
from agent_neo.metabolism.readings import Reading
from agent_neo.runtime.codec import encode
from tests.hardware.wires import HandClock
from tests.mesh.transports.servers import free_addresses
from tests.needs import program, shared_data
from tests.rig import eventually


@pytest.fixture
def clock():
    return HandClock()


@pytest.fixture
def sensor(tmp_path, clock, monkeypatch):
    monkeypatch.setattr("agent_neo.hardware.devices.SYS_BUS", tmp_path)
    with ExitStack() as opened:

        def open_one(**keys):
            board = Board("test", 1, 2, sensors={"soil": SensorSection(**keys)})
            return opened.enter_context(closing(Devices(board, tmp_path, clock))).sensors["soil"]

        yield open_one


def outcome(sensor):
    value = sensor.take(10)
    return sensor.fault if value is None else value


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(f"{text}\n")


def test_iio_adds_the_offset_before_the_scale_and_prefers_a_channels_own(sensor, tmp_path):
    write(tmp_path / "iio/devices/iio:device0", name="bme280", in_temp_input=21370)
    adc = {"in_voltage0_raw": 1000, "in_voltage1_raw": 3, "in_voltage1_scale": 0.1}
    write(
        tmp_path / "iio/devices/iio:device1",
        name="adc",
        in_voltage_offset=-200,
        in_voltage_scale=0.125,
        **adc,
    )
    assert outcome(sensor(iio="bme280", channel="temp", divide_by=1000)) == 21.37
    assert outcome(sensor(iio="adc", channel="voltage0")) == 100
    assert outcome(sensor(iio="iio:device1", channel="voltage1")) == -19.7
    assert "only voltage0, voltage1" in outcome(sensor(iio="adc", channel="temp"))
    assert "found: bme280, adc" in outcome(sensor(iio="bmp280", channel="temp"))
    write(tmp_path / "iio/devices/iio:device2", name="adc")
    assert "several devices" in outcome(sensor(iio="adc", channel="voltage0"))


@pytest.mark.parametrize(
    ("scratchpad", "verdict", "millidegrees", "expected"),
    [
        ("72 01 4b 46 7f ff 0e 10 57", "YES", 23125, 23.125),
        ("5e ff 4b 46 7f ff 02 10 b6", "YES", -10125, -10.125),
        ("50 05 4b 46 7f ff 10 10 bd", "YES", 85000, 85),
        ("50 05 4b 46 7f ff 0c 10 1c", "YES", 85000, "power-on value"),
        ("ff ff ff ff ff ff ff ff ff", "NO", -62, "fails the CRC"),
        ("00 00 00 00 00 00 00 00 00", "YES", 0, "all zeros"),
    ],
)
def test_one_wire_gives_only_real_conversions(sensor, tmp_path, scratchpad, verdict, millidegrees, expected):
    answer = f"{scratchpad} : crc={scratchpad[-2:]} {verdict}\n{scratchpad} t={millidegrees}"
    write(tmp_path / "w1/devices/28-01", w1_slave=answer)
    found = outcome(sensor(one_wire="28-01"))
    assert expected in found if isinstance(expected, str) else found == expected


def test_one_wire_says_what_is_on_the_bus(sensor, tmp_path):
    assert "dtoverlay=w1-gpio" in outcome(sensor(one_wire="28-02"))
    write(tmp_path / "w1/devices/28-01")
    assert "found: 28-01" in outcome(sensor(one_wire="28-02"))


def test_a_command_gives_a_number_or_a_json_field(sensor):
    assert outcome(sensor(command=("echo", " 4.5"))) == 4.5
    assert outcome(sensor(command=("echo", '{"a": {"t": -3}}'), field="a.t")) == -3
    assert "a number in `a.t`" in outcome(sensor(command=("echo", '{"a": null}'), field="a.t"))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (("echo", "$((1+1))"), "'$((1+1))', not a number"),
        (("echo", "inf"), "not a number"),
        (("./absent",), "No such file"),
        (("sh", "-c", "echo 5; echo no probe >&2; exit 3"), "status 3: no probe"),
        (("yes",), "printed over 4096 bytes"),
    ],
)
def test_a_command_that_misbehaves_is_a_fault(sensor, command, cause):
    assert cause in outcome(sensor(command=command))


def test_a_command_that_hangs_is_ended_with_its_children(sensor, tmp_path, monkeypatch):
    monkeypatch.setattr("agent_neo.hardware.command.TIME_LIMIT_S", 0.5)
    assert "did not end" in outcome(sensor(command=("sh", "-c", "sleep 60 & echo $! > pid; wait")))

    def is_gone():
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(int((tmp_path / "pid").read_text())).status() == psutil.STATUS_ZOMBIE
        return True

    eventually(is_gone, timeout_s=5)


@pytest.fixture
def mosquitto(tmp_path):
    port, started = int(next(free_addresses(1)).partition(":")[2]), []

    def start(anonymous="true"):
        (tmp_path / "conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous {anonymous}\n")
        broker = subprocess.Popen([program("mosquitto"), "-c", tmp_path / "conf"], stderr=subprocess.PIPE)
        started.append(broker)
        assert any(b"running" in line for line in broker.stderr)
        return broker

    yield port, start
    for broker in started:
        broker.kill()
        broker.communicate()


def test_mqtt_gives_each_fresh_message_once_and_outlasts_its_broker(sensor, mosquitto, clock):
    port, start = mosquitto
    broker = start()

    def publish(payload, **options):
        single("barn", payload, qos=1, hostname="127.0.0.1", port=port, **options)

    publish('{"t": 1}', retain=True)
    barn = sensor(topic="barn", port=port, field="t")
    assert outcome(barn) is None
    publish('{"t": 7.5}')
    assert (eventually(lambda: outcome(barn)), outcome(barn)) == (7.5, None)
    publish("offline")
    assert "'offline'" in eventually(lambda: outcome(barn)) and "'offline'" in outcome(barn)
    clock.at_s += 3601
    assert "nothing was published" in outcome(barn)
    broker.kill()
    eventually(lambda: "the broker at" in outcome(barn))
    start()
    eventually(lambda: publish('{"t": 8}') or outcome(barn) == 8)


def test_mqtt_tells_an_absent_broker_from_a_refusal(sensor, mosquitto):
    port, start = mosquitto
    assert "cannot be reached" in outcome(sensor(topic="barn", port=port))
    start(anonymous="false")
    assert "refuses this `username`" in outcome(sensor(topic="barn", port=port))


def marks(probe, clock, file, values, every_s):
    for value in values:
        clock.at_s += every_s
        file.write_text(str(value))
        assert probe.take(10) == float(value)
        assert bool(probe.doubt) == bool(probe.suspect)
        yield probe.suspect


def test_p8_a_probe_that_sticks_and_then_raves_is_marked_until_it_is_sane(sensor, clock, tmp_path):
    probe = sensor(path="v", min=0, max=60, stuck_after_s=7200)
    found = marks(probe, clock, tmp_path / "v", [31, 30, 30, 30, 30, 6553, -40, 0, 60], 3600)
    assert list(found) == [None, None, None, "stuck", "stuck", "range", "range", None, None]


def test_a_real_healthy_sensor_is_never_marked(sensor, clock, tmp_path):
    rows = shared_data("sensors/nab/ambient_temperature_system_failure.csv").read_text().splitlines()[1:300]
    probe = sensor(path="v", min=50, max=90, stuck_after_s=7200)
    assert set(marks(probe, clock, tmp_path / "v", [row.split(",")[1] for row in rows], 3600)) == {None}


def test_the_mark_costs_a_sound_reading_nothing():
    assert encode(Reading("soil", 1.5)) == encode({"sensor": "soil", "value": 1.5})


def test_marked_readings_are_sealed_into_columns_like_any_others():
    readings = [Reading("soil", n % 50 / 2, "range" if n // 250 % 2 else None) for n in range(1000)]
    records = [
        encode(Record(one.kind, 10**12 + 60_000 * n, (), encode(one))) for n, one in enumerate(readings)
    ]
    sealed = pack(records).data
    assert unpack(sealed) == records and len(sealed) < len(records)
