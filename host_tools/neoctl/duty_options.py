"""From what a person types after `neoctl duty add` to a duty, or to an error that names the cause."""

import re
from collections.abc import Sequence
from typing import Annotated

import typer

from agent_neo.ledger.membership import NAME_PATTERN
from agent_neo.metabolism.duties.duty import Timing
from agent_neo.metabolism.schedule import DAY_S, parse_length_s
from agent_neo.runtime.errors import BadInput
from agent_neo.runtime.limits import DUTY_COMMAND_BYTES_MAX, DUTY_WINDOWS_MAX

CRON_LENGTH = "5m"
NodesOption = Annotated[
    list[str] | None,
    typer.Option("--on", "--node", metavar="NODE", help="May be repeated. Default: all your nodes."),
]


def checked_name(name: str) -> str:
    if not re.match(NAME_PATTERN, name.lower()):
        raise BadInput(f"A duty cannot be called {name[:60]!r}. Use up to 40 letters, digits and hyphens.")
    return name.lower()


def checked_command(command: Sequence[str]) -> tuple[str, ...]:
    if not command or not command[0].strip():
        raise BadInput("A duty needs a command. Put it last, after --, as in `-- arecord -d 15 clip.wav`.")
    if re.search(r"\s", command[0]) and (len(command) == 1 and not command[0].startswith("/")):
        raise BadInput(
            f"{command[0][:60]!r} would be taken as one program's name, since no shell reads it. "
            "Leave out the quotes, or put `sh -c` before them."
        )
    try:
        size_bytes = len(" ".join(command).encode())
    except UnicodeEncodeError:
        raise BadInput(
            "The command is not UTF-8 text. Put it in a script on the node, and name that."
        ) from None
    if size_bytes > DUTY_COMMAND_BYTES_MAX:
        raise BadInput(
            f"The command is over {DUTY_COMMAND_BYTES_MAX:,} bytes. Put it in a script on the node."
        )
    return tuple(command)


def timing_of(windows: Sequence[str], cron: str | None, length: str | None) -> Timing:
    if bool(windows) == (cron is not None):
        raise BadInput("Give either --window, such as 06:00-08:00, or --cron, such as '*/15 * * * *'.")
    if cron is not None:
        timing = Timing(
            cron=" ".join(cron.split()) or "-", length_s=length_of(length or CRON_LENGTH, "--for", DAY_S)
        )
    elif length is not None:
        raise BadInput("--for is for --cron. Give a window its length as in sunrise/2h.")
    else:
        timing = Timing(tuple(dict.fromkeys(part.strip() for text in windows for part in text.split(","))))
    if len(timing.windows) > DUTY_WINDOWS_MAX:
        raise BadInput(f"A duty has at most {DUTY_WINDOWS_MAX} windows. Use --cron with --for instead.")
    timing.schedule()
    return timing


def length_of(text: str, option: str, most_s: float = 366 * DAY_S) -> float:
    if not 1 <= (length_s := parse_length_s(text)) <= most_s:
        raise BadInput(f"{option} cannot be {text}: it takes from 1s to {most_s / DAY_S:g}d.")
    return length_s


def describe_timing(timing: Timing) -> str:
    return (
        f"{timing.cron} for {describe_length(timing.length_s)}" if timing.cron else ", ".join(timing.windows)
    )


def describe_length(length_s: float) -> str:
    minutes, seconds = divmod(round(length_s), 60)
    parts = zip((*divmod(minutes, 60), seconds), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count) or "0s"
