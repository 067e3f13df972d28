"""Imports for a Python skill. A confined child can read no file, so they happen just before.

The source is searched for words and is not parsed, since not even the parser may meet it
unconfined. That also finds `np.fft` and `__import__("csv")`; a stray word costs one import.
"""

import encodings.aliases
import importlib.machinery
import pkgutil
import re
import sys
from collections.abc import Iterator
from contextlib import suppress

import numpy
from PIL import Image

# Importing any of these has no effect outside the process.
STANDARD_MODULES = """
    __future__ abc array ast base64 binascii bisect bz2 calendar cmath codecs collections colorsys
    configparser contextlib contextvars copy csv ctypes dataclasses datetime decimal difflib enum
    errno fnmatch fractions functools gc glob graphlib gzip hashlib heapq hmac html importlib
    inspect io ipaddress itertools json keyword logging lzma math mmap numbers operator os pathlib
    pickle platform pprint queue random re reprlib resource secrets select shlex shutil signal
    socket statistics string struct subprocess sys tarfile tempfile textwrap threading time timeit
    tomllib traceback types typing unicodedata urllib uuid warnings wave weakref xml zipfile zlib
"""

# Imported when the source names both the package and the submodule.
_SUBMODULES = {
    "collections": "abc",
    "html": "entities parser",
    "urllib": "error parse request",
    "xml": "dom.minidom etree.ElementTree",
    "numpy": "char fft linalg polynomial random rec strings testing typing lib.recfunctions",
    "PIL": "ImageChops ImageDraw ImageEnhance ImageFilter ImageFont ImageMath ImageMorph ImageStat",
}

# What a module imports only once it is used.
_LATE_IMPORTS = {
    "datetime": "_strptime",
    "time": "_strptime",
    "collections": "heapq copy",
    "tarfile": "gzip bz2 lzma",
    "xml": "pyexpat xml.dom.expatbuilder",
    "numpy": "numpy.ma numpy.rec gzip zipfile",
    "PIL": "PIL.ImageColor PIL.ImageFilter PIL.ImageSequence",
}

_COMMON_CODECS = """
    ascii latin_1 cp437 cp1252 idna utf_8_sig utf_16 utf_16_be utf_16_le utf_32 utf_32_be utf_32_le
    unicode_escape raw_unicode_escape
"""


class NotInSandbox(ModuleNotFoundError):
    """A skill may catch this as the ImportError that it is."""


def preload(source: bytes) -> None:
    text = source.decode("latin-1")
    words = set(re.findall(r"\w+", text))
    if re.search(r"from numpy import \*", text):
        words.update(numpy.__all__)
        for name in numpy.__all__:
            getattr(numpy, name)
    for name in (*_modules_named(words), *_codecs_named(text)):
        with suppress(ImportError):  # not in this build, which matters only if the skill imports it
            importlib.import_module(name)
    if "PIL" in words:
        Image.init()


def refuse_others() -> None:
    sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), _Refusal())


class _Refusal:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        raise NotInSandbox(f"No module named {name!r} in the sandbox", name=name)


def _modules_named(words: set[str]) -> Iterator[str]:
    yield "unicodedata"  # the compiler needs it for names that are not ASCII
    yield from sorted(words.intersection(STANDARD_MODULES.split()))
    for module in words.intersection(_LATE_IMPORTS):
        yield from _LATE_IMPORTS[module].split()
    for package in words.intersection(_SUBMODULES):
        for submodule in _SUBMODULES[package].split():
            if submodule.rpartition(".")[2] in words:
                yield f"{package}.{submodule}"


def _codecs_named(text: str) -> Iterator[str]:
    names = {name.replace("-", "_") for name in re.findall(r"[\w-]+", text.lower())}
    wanted = {encodings.aliases.aliases.get(name, name) for name in names}.union(_COMMON_CODECS.split())
    for codec in pkgutil.iter_modules(encodings.__path__):
        if codec.name in wanted:
            yield f"encodings.{codec.name}"
