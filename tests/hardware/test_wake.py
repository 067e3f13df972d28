"""Each wake driver against its device's files, registers or lines."""

import errno
import socketserver
import threading
import time
from datetime import UTC, datetime, timedelta, timezone

import pytest
import smbus2
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from agent_neo.hardware.i2c import I2cChip
from agent_neo.hardware.pisugar import PiSugarServer
from agent_neo.hardware.wake.alarm import ATTEMPTS, Alarm
from agent_neo.hardware.wake.pisugar import PiSugarAlarm
from agent_neo.hardware.wake.rtc import Rtc, SysfsAttributes
from agent_neo.hardware.wake.simulated_rtc import SimulatedRtc
from agent_neo.hardware.wake.witty_pi import ADDRESS, WittyPi
from agent_neo.runtime.errors import NeoError

moments = st.datetimes(datetime(2000, 1, 1), datetime(2098, 1, 1)).map(lambda at: at.replace(microsecond=0))
reusing_the_device = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture(autouse=True)
def no_pause_between_attempts(monkeypatch):
    monkeypatch.setattr("agent_neo.hardware.wake.alarm.RETRY_S", 0)


@pytest.fixture
def rtc(tmp_path):
    return SimulatedRtc(tmp_path)


def test_rtc_alarm_replaces_one_that_is_set(rtc):
    alarm = Alarm(Rtc("rtc0", rtc))
    alarm.arm(600)
    with pytest.raises(OSError, match="busy"):
        rtc.write("wakealarm", str(rtc.now_s() + 900))
    assert alarm.arm(900) == pytest.approx(900, abs=2)
    assert rtc.alarm_s() == pytest.approx(time.time() + 900, abs=3)
    alarm.disarm()
    assert rtc.read("wakealarm") == ""


@pytest.mark.parametrize("in_s", [-60, 0, 59, float("nan")])
def test_p1_alarm_that_is_past_or_too_close_is_refused(rtc, in_s):
    with pytest.raises(NeoError, match="before the board is off"):
        Alarm(Rtc("rtc0", rtc)).arm(in_s)


@pytest.mark.parametrize(
    ("readings", "cause"),
    [([1000, 1001], "too soon to shut down"), ([9000, 1000], "clock jumped by -8000 s")],
)
def test_p1_alarm_is_judged_by_the_clock_as_read_afterwards(tmp_path, readings, cause):
    class MovingClock(SysfsAttributes):
        def read(self, name):
            return str(next(clock)) if name == "since_epoch" else super().read(name)

    clock = iter(readings * ATTEMPTS)
    with pytest.raises(NeoError, match=cause):
        Alarm(Rtc("rtc0", MovingClock(tmp_path))).arm(60)


def test_p1_time_that_the_kernel_takes_for_past_is_not_mistaken_for_an_alarm(tmp_path):
    class Behind(SimulatedRtc):
        def read(self, name):
            return "1000" if name == "since_epoch" else super().read(name)

    with pytest.raises(NeoError, match="reads back as not set"):
        Alarm(Rtc("rtc0", Behind(tmp_path))).arm(600)


@pytest.mark.parametrize(("fault", "cause"), [("failing", "Input/output"), ("wrong", "65536 s from what")])
def test_p4_bad_write_is_tried_again_and_then_reported(rtc, fault, cause):
    alarm = Alarm(Rtc("rtc0", rtc))
    rtc.spoil_writes(**{fault: ATTEMPTS - 1})
    alarm.arm(90_000)
    assert rtc.alarm_s() == pytest.approx(time.time() + 90_000, abs=3)
    rtc.spoil_writes(**{fault: ATTEMPTS})
    with pytest.raises(NeoError, match=cause):
        alarm.arm(90_000)


def test_missing_rtc_is_named(tmp_path):
    with pytest.raises(NeoError, match=r"Cannot read the clock of rtc1: .*No such file"):
        Alarm(Rtc("rtc1", SysfsAttributes(tmp_path / "rtc1"))).clock_s()


class WittyBus:
    """Stands where smbus2 does. BCD is a number's decimal digits read as hexadecimal."""

    def __init__(self):
        self.registers = bytearray(58)
        self.now = datetime(2026, 12, 31, 23, 30, 15)
        self.reads_until_tick = None
        self.stuck = set()
        self.is_absent = False

    def open(self, path):
        if self.is_absent:
            raise OSError(errno.ENOENT, "No such file or directory")

    def close(self):
        pass

    def read_byte_data(self, address, register):
        assert address == 0x08
        if self.reads_until_tick is not None:
            self.now += timedelta(seconds=self.reads_until_tick == 0)
            self.reads_until_tick -= 1
        clock = bytearray.fromhex(self.now.strftime("%S %M %H %d 0%w %m %y"))
        clock[0] |= 0x80  # its oscillator has stopped at some time
        return (self.registers + clock)[register]

    def write_byte_data(self, address, register, value):
        assert address == 0x08
        if register not in self.stuck:
            self.registers[register] = value


@pytest.fixture
def bus(monkeypatch, tmp_path):
    (tmp_path / "wittypi").mkdir()
    (tmp_path / "proc/412").mkdir(parents=True)
    (tmp_path / "proc/412/cmdline").write_text(f"/bin/bash\0{tmp_path}/wittypi/daemon.sh\0")
    bus = WittyBus()
    with monkeypatch.context() as patch:
        patch.setattr(smbus2, "SMBus", lambda: bus)
        patch.setenv("TZ", "ACST-9:30")
        time.tzset()
        yield bus
    time.tzset()


@pytest.fixture
def witty(bus, tmp_path):
    return Alarm(WittyPi(I2cChip(str(tmp_path / "i2c-1"), ADDRESS), tmp_path / "proc"))


@reusing_the_device
@given(moments, st.integers(60, 40 * 86_400))
@example(datetime(2027, 1, 31, 23, 59, 59), 40 * 86_400)
@example(datetime(2027, 2, 1), 40 * 86_400)
def test_witty_pi_gets_its_alarm_in_bcd_and_a_fallback_soon_after(bus, witty, now, in_s):
    bus.now = now
    armed_s = witty.arm(in_s)
    assert armed_s == min(in_s, 27 * 86_400)
    assert bus.registers[27:31].hex() == (now + timedelta(seconds=armed_s)).strftime("%S%M%H%d")
    fallback_s = (bus.registers[49] & 0x7F) * (86_400 if bus.registers[49] & 0x80 else 3600)
    assert armed_s * 1.1 < fallback_s <= armed_s * 1.4 + 2 * 3600


@pytest.mark.parametrize("reads", range(7))
def test_witty_pis_clock_is_local_time_and_is_not_torn_by_the_new_year(bus, witty, reads):
    bus.now, bus.reads_until_tick = datetime(2026, 12, 31, 23, 59, 59), reads
    assert witty.clock_s() == datetime(2026, 12, 31, 14, 30, tzinfo=UTC).timestamp()


def test_p2_witty_pi_gets_its_settings_again_and_loses_a_stray_stop_alarm(bus, witty):
    bus.registers[27:36] = b"\x11" * 9
    witty.disarm()
    assert bus.registers[27:31] == bus.registers[32:36] == bytes(4)
    assert (bus.registers[17], bus.registers[49]) == (1, 24)


@pytest.mark.parametrize("register", [17, 27, 28, 29, 30, 32, 49])
@pytest.mark.parametrize("junk", [0x09, 0xFF])
def test_p4_witty_pi_register_that_keeps_a_wrong_value_is_noticed(bus, witty, register, junk):
    bus.registers[register] = junk
    bus.stuck = {register}
    with pytest.raises(NeoError, match=r"reads back|not a time"):
        witty.arm(3600)


def test_witty_pi_is_not_trusted_with_a_vendor_schedule_or_without_the_vendor_daemon(witty, tmp_path):
    (tmp_path / "wittypi/schedule.wpi").write_text("ON M5\nOFF M15\n")
    with pytest.raises(NeoError, match=r"schedule\.wpi would overwrite"):
        witty.arm(3600)
    (tmp_path / "proc/412/cmdline").unlink()
    with pytest.raises(NeoError, match=r"daemon\.sh is not running"):
        witty.arm(3600)


def test_witty_pi_without_i2c_says_how_to_switch_it_on(bus, witty):
    bus.is_absent = True
    with pytest.raises(NeoError, match="dtparam=i2c_arm=on"):
        witty.disarm()


class SugarLines(socketserver.StreamRequestHandler):
    """As pisugar-server answers: in the system's zone, and with a made-up date for the alarm."""

    def handle(self):
        sugar, words = self.server, self.rfile.readline().decode().split()
        name, answer = words[words[0] == "get"], "done"
        if name in sugar.lies:
            answer = sugar.lies[name]
        elif name == "rtc_alarm_set":
            at = datetime.fromisoformat(words[1]).astimezone(UTC)
            sugar.alarm, sugar.weekdays = at.replace(2000, 1, 1), int(words[2])
        elif name == "rtc_alarm_disable":
            sugar.weekdays = 0
        elif name == "rtc_alarm_enabled":
            answer = "true" if sugar.weekdays else "false"
        else:
            at = {"rtc_time": sugar.now, "rtc_alarm_time": sugar.alarm}[name]
            answer = at.astimezone(timezone(timedelta(hours=-7))).isoformat(timespec="milliseconds")
        self.wfile.write(f"{name}: {answer}\n".encode())


@pytest.fixture
def sugar(tmp_path):
    with socketserver.UnixStreamServer(str(tmp_path / "s"), SugarLines) as server:
        server.now = server.alarm = datetime(2027, 1, 6, 22, tzinfo=UTC)
        server.weekdays, server.lies = 0, {}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def pisugar(sugar):
    return Alarm(PiSugarAlarm(PiSugarServer(sugar.server_address)))


@reusing_the_device
@given(moments, st.integers(60, 2 * 86_400))
def test_pisugar_waits_under_a_day_since_it_ignores_the_date(sugar, pisugar, now, in_s):
    sugar.now = now.replace(tzinfo=UTC)
    armed_s = pisugar.arm(in_s)
    assert armed_s == min(in_s, 23 * 3600)
    assert (sugar.alarm.time(), sugar.weekdays) == ((now + timedelta(seconds=armed_s)).time(), 127)
    pisugar.disarm()
    assert not sugar.weekdays


@pytest.mark.parametrize(
    ("name", "answer", "cause"),
    [
        ("rtc_alarm_set", "done", "reads back as not set"),
        ("rtc_alarm_set", "auto_power_on is in conflict with alarm function", "auto_power_on"),
        ("rtc_alarm_time", "2000-01-01T22:11:00.000+00:00", r"\+60 s from what"),
        ("rtc_alarm_enabled", "I2C not connected", "I2C not connected"),
        ("rtc_time", "I2C not connected", "I2C not connected"),
    ],
)
def test_p4_pisugar_that_does_not_confirm_is_reported(sugar, pisugar, name, answer, cause):
    sugar.lies = {name: answer}
    with pytest.raises(NeoError, match=cause):
        pisugar.arm(600)


def test_alarm_that_will_not_clear_is_reported(sugar, pisugar):
    pisugar.arm(600)
    sugar.lies = {"rtc_alarm_disable": "done"}
    with pytest.raises(NeoError, match="still set"):
        pisugar.disarm()
