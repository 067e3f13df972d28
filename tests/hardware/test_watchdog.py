import asyncio
import os
import socket
import subprocess
import time

import pytest

from agent_neo.hardware.watchdog import Watchdog
from tests.rig import BIN, environment


@pytest.fixture
def systemd():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"\0neod-test-{os.getpid()}")
        listener.settimeout(60)
        yield listener


def variables(limit_s):
    return {"NOTIFY_SOCKET": f"@neod-test-{os.getpid()}", "WATCHDOG_USEC": str(int(limit_s * 1e6))}


def waiting(systemd):
    systemd.setblocking(False)
    try:
        while True:
            yield systemd.recv(64)
    except BlockingIOError:
        return


def test_hung_loop_stops_the_feeding(systemd):
    async def story():
        feeding = asyncio.create_task(Watchdog(given).feed(stopping := asyncio.Event()))
        await asyncio.sleep(0)
        assert list(waiting(systemd)) == [b"READY=1", b"WATCHDOG=1"]
        time.sleep(0.2)
        assert list(waiting(systemd)) == []
        await asyncio.sleep(0.05)
        assert set(waiting(systemd)) == {b"WATCHDOG=1"}
        stopping.set()
        await feeding
        assert list(waiting(systemd))[-1] == b"STOPPING=1"

    given = variables(0.04)
    asyncio.run(story())
    assert given == {}, "a child could report in the node's name"


def test_socket_that_is_gone_is_logged_and_stops_nothing(tmp_path, caplog):
    (stopping := asyncio.Event()).set()
    asyncio.run(Watchdog({"NOTIFY_SOCKET": str(tmp_path / "gone")}).feed(stopping))
    assert "did not get STOPPING=1" in caplog.text


@pytest.mark.slow
def test_real_node_reports_ready_alive_and_stopping(rig, systemd):
    rig.add("ridge", listens=False)
    command = [BIN / "neod", "run", "--state", rig.state("ridge")]
    with subprocess.Popen(command, env=environment(**variables(0.4))) as node:
        try:
            assert [systemd.recv(64) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        finally:
            node.terminate()
        assert next(filter(b"WATCHDOG=1".__ne__, iter(lambda: systemd.recv(64), b""))) == b"STOPPING=1"
    assert node.returncode == 0


@pytest.mark.slow
def test_node_that_cannot_start_is_never_ready(rig, systemd):
    command = [BIN / "neod", "run", "--state", rig.folder]
    assert subprocess.run(command, env=environment(**variables(1)), capture_output=True).returncode == 2
    assert list(waiting(systemd)) == []
