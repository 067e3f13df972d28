"""An editable install finds files that a wheel would leave out, so only these tests would notice."""

import configparser

from tests.needs import REPO

SETUP = configparser.ConfigParser()
SETUP.read(REPO / "setup.cfg", encoding="utf-8")
ROOTS = dict(line.split(" = ") for line in SETUP["options"]["package_dir"].strip().splitlines())


def files_by_package():
    for top, folder in ROOTS.items():
        for path in (REPO / folder).rglob("*"):
            parts = path.relative_to(REPO / folder).parts
            if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in parts):
                yield ".".join([top, *parts[:-1]]), path


def test_every_package_in_the_tree_is_listed():
    found = {package for package, path in files_by_package() if path.suffix == ".py"}
    assert set(SETUP["options"]["packages"].split()) == found | set(ROOTS)


def test_every_data_file_in_a_package_is_shipped():
    shipped = set()
    for package, patterns in SETUP["options.package_data"].items():
        top, *below = package.split(".")
        for pattern in patterns.split(","):
            shipped.update(REPO.joinpath(ROOTS[top], *below).glob(pattern.strip()))
    assert {path for _, path in files_by_package() if path.suffix not in (".py", ".md")} <= shipped
