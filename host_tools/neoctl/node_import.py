"""Imports a carried file into a node's folder: directly if the node is stopped, and through it if not."""

import asyncio
import os
import secrets
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from agent_neo.carrying.handoff import ANSWER_FILE, ASKED_FILE, Answer, Asked
from agent_neo.carrying.importing import Imported, Importer
from agent_neo.identity.credentials import Credentials
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.settings import Settings
from agent_neo.ledger.writer import Writer
from agent_neo.runtime import durable
from agent_neo.runtime.clock import SystemClock
from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.runtime.guarded import load_state, save_state

PICK_UP_S = 20.0
POLL_S = 0.2


def import_into(
    credentials: Credentials, ledger: Ledger, settings: Settings, path: Path, room: int
) -> Imported:
    """For a ledger that this process may write to. `room` is in bytes, for blobs."""

    async def take() -> Imported:
        writer = Writer(ledger, credentials.key)
        try:
            return await Importer(credentials.key, ledger, writer, settings).take(path, room)
        finally:
            await writer.close()

    return asyncio.run(take())


def import_into_node(credentials: Credentials, path: Path, room: int) -> Imported:
    if sys.platform == "win32":
        raise NeoError("Windows cannot lock a node's folder. Import the file on the node, or visit it.")
    from agent_neo.runtime.process import AlreadyRunning, sole_user

    folder = credentials.folder
    if (uid := folder.stat().st_uid) != os.geteuid():
        raise NeoError(
            f"{folder} belongs to another user, whose node could not read what this command wrote. "
            f"Run it with `sudo -u '#{uid}'`."
        )
    question = _Question(folder, Asked(secrets.token_hex(8), os.fsencode(path.absolute()), room))
    try:
        while not (imported := question.result()):
            with suppress(AlreadyRunning), sole_user(folder):
                return _import_while_stopped(credentials, path, room)
            question.wait()
        return imported
    finally:
        question.withdraw()


def _import_while_stopped(credentials: Credentials, path: Path, room: int) -> Imported:
    with closing(Ledger(credentials.folder, credentials.founder, SystemClock())) as ledger:
        credentials.require_enrolment(ledger.membership.members)
        settings = Settings()
        ledger.attach(settings)
        return import_into(credentials, ledger, settings, path, room)


class _Question:
    def __init__(self, folder: Path, asked: Asked) -> None:
        self._folder = folder
        self._asked = asked
        self._is_put = False
        self._due_s = time.monotonic() + PICK_UP_S

    def wait(self) -> None:
        if not self._is_put and not (self._folder / ASKED_FILE).exists():  # else another command is first
            save_state(self._folder / ASKED_FILE, self._asked)
            self._is_put = True
        if self._answer():
            self._due_s = time.monotonic() + PICK_UP_S
        elif time.monotonic() > self._due_s:
            raise NeoError(
                f"A node runs in {self._folder}, but is not taking the file. Try again, or stop it first."
            )
        time.sleep(POLL_S)

    def result(self) -> Imported | None:
        answer = self._answer()
        if answer and answer.error:
            raise (BadInput if answer.exit_status == BadInput.exit_status else NeoError)(answer.error)
        return answer.imported if answer else None

    def withdraw(self) -> None:
        if self._is_put and load_state(self._folder / ASKED_FILE, Asked) == self._asked:
            durable.remove(self._folder / ASKED_FILE)
        if self._answer():
            durable.remove(self._folder / ANSWER_FILE)

    def _answer(self) -> Answer | None:
        answer = load_state(self._folder / ANSWER_FILE, Answer) if self._is_put else None
        return answer if answer and answer.token == self._asked.token else None
