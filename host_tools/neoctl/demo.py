"""The demo: an ordinary fleet of real `neod` processes on loopback, with simulated boards."""

import asyncio
import os
import secrets
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from agent_neo.hardware.simulated import set_simulated
from agent_neo.identity.credentials import MEMBER_FILE, Credentials
from agent_neo.ledger.membership import Member
from agent_neo.ledger.settings import Setting
from agent_neo.mesh.settings import ADDRESS
from agent_neo.metabolism.settings import BOARD
from agent_neo.runtime.durable import write_file
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.process import die_with_parent, sole_user
from neoctl import enrolment, sample
from neoctl.dispatch import Dispatch
from neoctl.fleet import Fleet, open_fleet
from neoctl.passphrase import PASSPHRASE_VARIABLE, existing_passphrase
from neoctl.session import Session, in_session
from neoctl.status import fleet_status, print_status
from neoctl.submission import Order, prepare, run_job

BATTERIES_PCT = (92, 61, 14, 78, 47, 85)
PASSPHRASE_FILE = "demo-passphrase"
START_S = 60.0
STOP_S = 10.0


def run_demo(folder: Path, node_count: int, port: int | None, once: bool) -> int:
    folder = folder.absolute()
    if not (folder / MEMBER_FILE).exists():
        _found(folder)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    status = 0
    with suppress(KeyboardInterrupt), ExitStack() as running:
        with open_fleet(folder) as fleet:
            nodes = _provide_nodes(fleet, node_count, port)
            print(
                f"Starting {', '.join(node.name for node in nodes)} with simulated batteries.\n", flush=True
            )
            daemons = {node: running.enter_context(_daemon(_state(fleet, node.name))) for node in nodes}
            status = in_session(fleet, partial(_sample_job, daemons), offline=True)
        print(f"\nReady: the fleet is in {folder}", flush=True)
        if once:
            return status
        _suggest(folder)
        while True:
            signal.pause()
    return 0


def _found(folder: Path) -> None:
    enrolment.require_unused(folder)
    passphrase = os.environ.get(PASSPHRASE_VARIABLE)
    if not passphrase:
        passphrase = secrets.token_urlsafe(12)
        write_file(folder / PASSPHRASE_FILE, passphrase.encode())
    enrolment.found_fleet(folder, "owner", passphrase)


def _state(fleet: Fleet, name: str) -> Path:
    return fleet.folder / "nodes" / name


def _provide_nodes(fleet: Fleet, count: int, port: int | None) -> list[Member]:
    names = [f"node-{number}" for number in range(1, count + 1)]
    known = {member.name for member in fleet.ledger.membership.members.values()}
    if not known.issuperset(names):
        stored = fleet.folder / PASSPHRASE_FILE
        owner = enrolment.unlock(fleet, stored.read_text if stored.exists() else existing_passphrase)
        for place, name in enumerate(names):
            if name not in known:
                enrolment.require_unused(_state(fleet, name))
                settings: dict[Setting[Any], str] = {
                    BOARD: "simulated",
                    ADDRESS: enrolment.trial_address(fleet),
                }
                enrolment.enroll_machine(fleet, owner, "node", name, _state(fleet, name), settings)
                set_simulated(_state(fleet, name), battery_pct=BATTERIES_PCT[place % len(BATTERIES_PCT)])
    nodes = [node for node in fleet.own_nodes() if node.name in names]
    with ExitStack() as stopped:
        for node in nodes:
            stopped.enter_context(sole_user(_state(fleet, node.name)))
        for node in nodes if port else ():
            with fleet.ledger.transaction() as transaction:
                address = f"127.0.0.1:{(port or 0) + names.index(node.name)}"
                transaction.append(fleet.credentials.key, fleet.settings.change(ADDRESS, node, address))
        for node in nodes:
            enrolment.brief(fleet, Credentials.load(_state(fleet, node.name)))
    return nodes


@contextmanager
def _daemon(state: Path) -> Iterator[subprocess.Popen[bytes]]:
    with (state / "neod.log").open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "agent_neo.neod", "run", "--state", state],
            env={name: value for name, value in os.environ.items() if name != PASSPHRASE_VARIABLE},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            preexec_fn=die_with_parent(signal.SIGTERM),
        )
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(STOP_S)
        process.kill()


async def _sample_job(daemons: dict[Member, subprocess.Popen[bytes]], session: Session) -> int:
    mesh = session.mesh
    mesh.start()
    deadline_s = session.clock.now_s() + START_S
    while absent := [node for node in daemons if node.did not in mesh.reachable & mesh.statuses.heard.keys()]:
        for node in absent:
            if daemons[node].poll() is not None or session.clock.now_s() > deadline_s:
                log = _state(session.fleet, node.name) / "neod.log"
                raise NeoError(
                    f"{node.name} did not start. Its log, {log}, ends: {log.read_text()[-300:].strip()}"
                )
        mesh.retry_now()
        await asyncio.sleep(0.1)
    print_status(fleet_status(session))
    print(f"\nClassifying pictures of the sky with {sample.MODEL.name}, an int8 model.\n", flush=True)
    with chdir(sample.IMAGES.parent):  # for short names in the table
        request, inputs = prepare(session.fleet, Order(sample.MODEL, [sample.IMAGES.name]))
    return await run_job(Dispatch(session), request, inputs, "table")


def _suggest(folder: Path) -> None:
    neoctl = shlex.quote(str(Path(sys.executable).with_name("neoctl")))
    print(f"""
In another terminal, try:
  export NEO_FLEET={shlex.quote(str(folder))}
  {neoctl} status
  {neoctl} pause node-1
  {neoctl} run {shlex.quote(str(sample.MODEL))} {shlex.quote(str(sample.IMAGES))}
  {neoctl} ledger show""")
    if (folder / PASSPHRASE_FILE).exists():
        print(f"To enroll or revoke, the owner's passphrase is in {folder / PASSPHRASE_FILE}.")
    print("Ctrl-C stops the nodes.", flush=True)
