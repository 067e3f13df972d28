"""Runs Mosquitto as a child of the node, with no root and no system configuration."""

import asyncio
import os
import pwd
import shutil
import signal
from contextlib import suppress

from agent_neo.identity.credentials import Credentials
from agent_neo.mesh.transports import topics
from agent_neo.runtime.durable import write_file
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.limits import LINK_BACKLOG_BYTES_MAX, LINKS_MAX, MQTT_BYTES_MAX
from agent_neo.runtime.process import die_with_parent

# Paths are relative to the node's folder, whose own name Mosquitto's parser might not survive.
_CONFIGURATION = """\
user {user}
listener {port} {host}
tls_version tlsv1.3
cafile {root}
certfile {chain}
keyfile {key}
require_certificate true
use_identity_as_username true
allow_anonymous false
acl_file broker/access.list
persistence false
retain_available false
sys_interval 0
set_tcp_nodelay true
max_connections {connections}
max_packet_size {packet_bytes}
max_queued_bytes {backlog_bytes}
log_dest stderr
log_type error
log_timestamp false
"""


def find_mosquitto() -> str | None:
    """Debian puts it in sbin, which an ordinary user's PATH leaves out."""
    return shutil.which("mosquitto", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))


class Mosquitto:
    name = "mosquitto"

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._process: asyncio.subprocess.Process | None = None
        self._watching: asyncio.Task[None] | None = None
        self._last_words = ""

    @property
    def failure(self) -> str | None:
        if self._watching and self._watching.done():
            return f"Mosquitto stopped ({self._last_words or 'it gave no reason'})"
        return None

    async def start(self, host: str, port: int, revoked: list[str]) -> None:
        program, credentials = find_mosquitto(), self._credentials
        if program is None:
            raise NeoError("Mosquitto is not installed. Install it, or set `broker` to auto.")
        configuration = _CONFIGURATION.format(
            user=pwd.getpwuid(
                os.geteuid()
            ).pw_name,  # as root it would change to a user who cannot read the key
            host=host,
            port=port,
            root=credentials.root_file.name,
            chain=credentials.chain_file.name,
            key=credentials.key_file.name,
            connections=2 * LINKS_MAX,
            packet_bytes=MQTT_BYTES_MAX,
            backlog_bytes=LINK_BACKLOG_BYTES_MAX,
        )
        self._provide("mosquitto.conf", configuration)
        self.shut_out(revoked)
        self._process = await asyncio.create_subprocess_exec(
            *(program, "-c", "broker/mosquitto.conf"),
            cwd=credentials.folder,
            env={},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,  # so that Ctrl-C lets the node stop it in order
            preexec_fn=die_with_parent(),
        )
        self._watching = asyncio.create_task(self._watch(self._process))

    def shut_out(self, revoked: list[str]) -> None:
        access = topics.mosquitto_access_list(self._credentials.key.did, revoked)
        self._provide("access.list", access)
        self._signal(signal.SIGHUP)  # the list then applies to open connections too

    async def stop(self) -> None:
        self._signal(signal.SIGKILL)  # it stores nothing
        if self._watching:
            await self._watching

    def _provide(self, name: str, text: str) -> None:
        """An ordinary start writes nothing, and so works on a full or read-only card."""
        path = self._credentials.folder / "broker" / name
        if not path.is_file() or path.read_bytes() != text.encode():
            write_file(path, text.encode())

    def _signal(self, number: int) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                self._process.send_signal(number)

    async def _watch(self, process: asyncio.subprocess.Process) -> None:
        assert process.stderr
        async for line in process.stderr:
            self._last_words = line.decode(errors="replace").strip()
        await process.wait()
