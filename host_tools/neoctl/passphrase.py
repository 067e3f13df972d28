"""Gets a passphrase: from the environment, or from the person at the terminal."""

import os
import sys
from getpass import getpass

from agent_neo.runtime.errors import BadInput

PASSPHRASE_VARIABLE = "NEO_PASSPHRASE"
NEW_PASSPHRASE_VARIABLE = "NEO_NEW_PASSPHRASE"


def _prompt(text: str, variable: str) -> str:
    if not (sys.stdin and sys.stdin.isatty()):
        raise BadInput(f"This needs a passphrase, and there is no terminal to ask at. Set {variable}.")
    return getpass(text)


def existing_passphrase(whose: str = "The owner's") -> str:
    return os.environ.get(PASSPHRASE_VARIABLE) or _prompt(f"{whose} passphrase: ", PASSPHRASE_VARIABLE)


def new_passphrase(owner: str, variable: str) -> str:
    if passphrase := os.environ.get(variable):
        return passphrase
    passphrase = _prompt(f"A passphrase for {owner}'s key: ", variable)
    if not passphrase:
        raise BadInput("An empty passphrase would protect nothing. Try again.")
    if _prompt("Once more: ", variable) != passphrase:
        raise BadInput("The two passphrases differ. Try again.")
    return passphrase
