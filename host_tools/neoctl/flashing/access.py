"""The Wi-Fi network and the SSH keys that a user gives for new cards."""

import hashlib
import os
import re
import sys
from getpass import getpass
from importlib import resources
from pathlib import Path

from agent_neo.installer.order import Wifi
from agent_neo.runtime.errors import BadInput
from agent_neo.runtime.limits import KIB

WIFI_PASSWORD_VARIABLE = "NEO_WIFI_PASSWORD"

_PUBLIC_KEY = re.compile(r"(ssh|ecdsa|sk)-\S+ AAAA[A-Za-z0-9+/]+=*( .*)?")


def checked_country(text: str) -> str:
    table = (resources.files("tzdata.zoneinfo") / "iso3166.tab").read_text("utf-8")
    if (code := text.upper()) not in re.findall(r"(?m)^([A-Z]{2})\t", table):
        raise BadInput(f"{text[:40]!r} is not a country's code. Give two letters, such as GB, NO or US.")
    return code


def wifi_called(ssid: str) -> Wifi:
    """The card gets the key that WPA derives, and so never the password."""
    name = os.fsencode(ssid)
    if not 1 <= len(name) <= 32:
        raise BadInput("A Wi-Fi network's name has 1 to 32 bytes. Check --wifi.")
    password = os.fsencode(_password(ssid))
    if re.fullmatch(rb"([0-9A-Fa-f]{64})?", password):
        return Wifi(name, password.decode().lower())
    if not 8 <= len(password) <= 63:
        raise BadInput("A Wi-Fi password has 8 to 63 characters, or none for an open network. Try again.")
    return Wifi(name, hashlib.pbkdf2_hmac("sha1", password, name, 4096, 32).hex())


def _password(ssid: str) -> str:
    if (given := os.environ.get(WIFI_PASSWORD_VARIABLE)) is not None:
        return given
    if not (sys.stdin and sys.stdin.isatty()):
        raise BadInput(f"There is no terminal to ask for the Wi-Fi password. Set {WIFI_PASSWORD_VARIABLE}.")
    password = getpass(f"The password of {ssid}, or nothing if it is open: ")
    if password and getpass("Once more: ") != password:
        raise BadInput("The two passwords differ. Try again.")
    return password


def public_keys(path: Path) -> tuple[str, ...]:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = [line.strip() for line in file.read(256 * KIB).splitlines()]
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}. Give a public key's file.") from None
    keys = tuple(line for line in lines if line and not line.startswith("#"))
    if not keys or not all(map(_PUBLIC_KEY.fullmatch, keys)):
        raise BadInput(f"{path} is not a public key in OpenSSH's format. Give the file that ends in .pub.")
    return keys
