"""Finds what a TOML table gets wrong about a struct, and says it in the file's own terms."""

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from typing import Literal, NamedTuple, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Struct

from agent_neo.hardware.toml_lines import Key, Table

_PLAIN_WORDS = {
    " | null": "",
    "`object`": "a section",
    "`array`": "a [list]",
    "`str`": "text",
    "`float`": "a number",
    "`int`": "a whole number",
    "`bool`": "true or false",
    "Object missing required field": "it needs",
    r"matching regex '\\A[^\\x00]+\\Z'": "that is not empty",
    r"matching regex '\\A[^\\x00#+]+\\Z'": "that is not empty and has no wildcard",
}


class Mistake(NamedTuple):
    key: Key
    sentence: str


def nearest(word: str, choices: Iterable[str]) -> str | None:
    return next(iter(get_close_matches(word.lower(), list(choices), n=1)), None)


def unknown_keys(table: Table, known: Sequence[str], prefix: Key = ()) -> Iterator[Mistake]:
    for name in table:
        if name not in known:
            near = nearest(name, known) or (known[0] if len(known) == 1 else None)
            advice = (
                f"Did you mean `{dotted(*prefix, near)}`?" if near else f"The keys are {', '.join(known)}."
            )
            yield Mistake((*prefix, name), f"There is no key `{dotted(*prefix, name)}`. {advice}")


def wrong_value(table: object, shape: type[Struct], prefix: Key = ()) -> Mistake | None:
    """The first that there is."""
    try:
        msgspec.convert(table, shape)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `")
    else:
        return None
    given = table if isinstance(table, dict) else {}
    if field := re.search(r"\$\.(\w+)", place):
        key = subject = (*prefix, field[1])
        if cause.startswith("Invalid enum value"):
            cause = _not_a_choice(str(given[field[1]]), _choices(get_type_hints(shape)[field[1]]))
    else:  # a rule about several keys: blame the last of them that the table has
        named = [name for name in given if re.search(rf"`{re.escape(name)}[`.]", cause)]
        key, subject = (*prefix, *named[-1:]), prefix
    for jargon, plain in _PLAIN_WORDS.items():
        cause = cause.replace(jargon, plain)
    cause = cause[0].lower() + cause[1:] + ("" if cause.endswith("?") else ".")
    return Mistake(key, f"`{dotted(*subject)}` is wrong: {cause}" if subject else cause)


def dotted(*key: str) -> str:
    return ".".join(f'"{name}"' if "." in name else name for name in key)


def _not_a_choice(value: str, choices: list[str]) -> str:
    if near := nearest(value, choices):
        return f'there is no "{value}". Did you mean "{near}"?'
    return f'there is no "{value}". The choices are {", ".join(choices)}'


def _choices(hint: object) -> list[str]:
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    return [choice for part in get_args(hint) for choice in _choices(part)]
