"""Opens a mutual TLS connection to a node without blocking the loop."""

import asyncio
import socket
import ssl
from collections.abc import Callable

from agent_neo.identity.peers import peer_did, peer_name
from agent_neo.mesh.settings import Address


async def connect_tls(
    context: ssl.SSLContext, address: Address, did: str, answered: Callable[[], None] = lambda: None
) -> ssl.SSLSocket:
    """Raises `OSError` unless `did` itself, or a server of that name, answers at `address`."""
    loop = asyncio.get_running_loop()
    connection = context.wrap_socket(await _connect_tcp(address), do_handshake_on_connect=False)
    try:
        answered()
        while True:
            try:
                connection.do_handshake()
                break
            except ssl.SSLWantReadError:
                await _ready(connection.fileno(), loop.add_reader, loop.remove_reader)
            except ssl.SSLWantWriteError:
                await _ready(connection.fileno(), loop.add_writer, loop.remove_writer)
        if (peer_did if did.startswith("did:") else peer_name)(connection) != did:
            raise ConnectionError("another node answers there")
    except BaseException:
        connection.close()
        raise
    return connection


def explain_failure(error: OSError) -> str:
    if isinstance(error, ConnectionRefusedError):
        return "nothing listens there"
    if isinstance(error, ssl.SSLCertVerificationError):
        return "it belongs to another fleet"
    return error.strerror or str(error)


async def _connect_tcp(address: Address) -> socket.socket:
    """Lets asyncio resolve the name and try its addresses, then takes the socket for paho."""
    transport, _ = await asyncio.get_running_loop().create_connection(asyncio.Protocol, *address)
    try:
        connection: socket.socket = transport.get_extra_info("socket").dup()
    finally:
        transport.abort()
    return connection


async def _ready(descriptor: int, watch: Callable[..., object], unwatch: Callable[[int], object]) -> None:
    event = asyncio.Event()
    watch(descriptor, event.set)
    try:
        await event.wait()
    finally:
        unwatch(descriptor)
