"""Runs a module with `run(data: bytes)`, inside a confined child."""

import errno
import sys
import traceback
from types import ModuleType

import msgspec
import numpy as np

from agent_neo.jobs.sandbox.imports import NotInSandbox
from agent_neo.jobs.sandbox.wire import Failure
from agent_neo.jobs.skill import Outcome
from agent_neo.runtime.limits import ERROR_CHARS_MAX, OUTPUT_NESTING_MAX

_FILE_NAME = "<skill>"


class PythonSkill:
    def __init__(self, source: bytes) -> None:
        module = sys.modules["skill"] = ModuleType("skill")  # dataclasses look their module up
        try:
            exec(compile(source, _FILE_NAME, "exec", dont_inherit=True), vars(module))
        except BaseException as error:
            raise _explained(error) from None
        if not callable(vars(module).get("run")):
            raise Failure("crashed", "It has no run function. Add `def run(data: bytes)`.")
        self._run = module.run
        self._encode = msgspec.json.Encoder(enc_hook=_plain).encode

    def run(self, data: bytes) -> Outcome:
        try:
            result = self._run(data)
        except BaseException as error:
            raise _explained(error) from None
        try:
            return Outcome(json=self._encode(result))
        except MemoryError:
            raise
        except RecursionError:
            cause = f"The result is nested more than {OUTPUT_NESTING_MAX} deep."
        except Exception as error:
            cause = f"The result cannot be written as JSON: {error}."
        raise Failure("bad_output", cause)


def _plain(value: object) -> object:
    if isinstance(value, np.longdouble):  # its `tolist` gives itself
        return float(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    for base in (str, float, int):
        if isinstance(value, base):
            return base(value)
    raise TypeError(f"it holds a value of type {type(value).__name__}")


def _explained(error: BaseException) -> Failure | MemoryError:
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return MemoryError()
    lines = [
        line
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename == _FILE_NAME
    ]
    try:
        message = str(error)
    except Exception:
        message = ""
    if isinstance(error, SyntaxError) and error.filename == _FILE_NAME and error.lineno:
        lines, message = [error.lineno], error.msg
    place = f" at line {lines[-1]}" if lines else ""
    message = message[: ERROR_CHARS_MAX // 2].rstrip(". \n")
    cause = f"{type(error).__name__}{place}: {message}." if message else f"{type(error).__name__}{place}."
    if isinstance(error, NotInSandbox):
        advice = "A skill may import numpy, PIL and the common standard modules."
        return Failure("forbidden", f"The import of {error.name}{place} is not allowed. {advice}")
    if _was_refused(error):
        return Failure("forbidden", f"{cause} A skill has no files, network, processes or threads.")
    return Failure("crashed", cause)


def _was_refused(error: BaseException) -> bool:
    return any(
        (isinstance(link, OSError) and link.errno == errno.EPERM)
        or (isinstance(link, RuntimeError) and link.args == ("can't start new thread",))
        for link in (error, error.__context__)
    )
