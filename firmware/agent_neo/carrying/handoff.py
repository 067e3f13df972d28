"""How a running node is asked to import a file itself, since no other process may write to its ledger.

The question and its answer are two small files in its folder, so asking takes the right to write there.
"""

import os
from pathlib import Path

from msgspec import Struct

from agent_neo.carrying.importing import Imported, Importer
from agent_neo.feature import Services
from agent_neo.runtime import durable
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.guarded import load_state, save_state

ASKED_FILE = "import.asked"
ANSWER_FILE = "import.answer"


class Asked(Struct):
    token: str
    path: bytes
    blob_bytes_max: int


class Answer(Struct):
    """With neither a result nor an error, it says that the node has begun."""

    token: str
    imported: Imported | None = None
    error: str | None = None
    exit_status: int = 1


async def answer_if_asked(services: Services) -> None:
    folder = services.ledger.folder
    if not (folder / ASKED_FILE).exists() or not (asked := load_state(folder / ASKED_FILE, Asked)):
        return
    answer, path = Answer(asked.token), Path(os.fsdecode(asked.path))
    save_state(folder / ANSWER_FILE, answer)
    importer = Importer(services.key, services.ledger, services.writer, services.settings)
    try:
        answer.imported = await importer.take(path, asked.blob_bytes_max)
    except NeoError as error:
        answer.error, answer.exit_status = str(error), error.exit_status
    except Exception as error:
        cause = error.strerror if isinstance(error, OSError) else repr(error)
        answer.error = f"The node cannot read {path}: {cause}. Stop the node, and import it again."
    # Only now, so that a node which is restarted midway starts the import again.
    if load_state(folder / ASKED_FILE, Asked) == asked:
        durable.remove(folder / ASKED_FILE)
    try:
        save_state(folder / ANSWER_FILE, answer)
    except OSError:
        durable.remove(folder / ANSWER_FILE)  # or, on a full disk, the asker would wait for ever
        raise
