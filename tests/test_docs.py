"""The tables in the docs against the code that they describe."""

import re
from pathlib import Path

from agent_neo.catalogue import SETTINGS
from agent_neo.runtime import limits

ROOT = Path(__file__).parent.parent


def table(page, first_heading):
    """The first two cells of each row."""
    text = (ROOT / "docs" / page).read_text().partition(f"| {first_heading} |")[2].partition("\n\n")[0]
    rows = (line.split("|")[1:3] for line in text.splitlines()[2:])
    return {name.strip(" `"): value.strip(" `") for name, value in rows}


def test_every_limit_is_documented_with_its_value():
    def value(text):
        number, _, unit = text.replace(",", "").partition(" ")
        return int(number) * {"": 1, "KiB": limits.KIB, "MiB": limits.MIB}[unit]

    stated = {name: value(text) for name, text in table("limits.md", "name").items()}
    assert stated == {name: getattr(limits, name) for name in limits.__annotations__.keys() - {"KIB", "MIB"}}


def test_every_setting_is_documented_with_its_default():
    assert table("fleet.md", "setting") == {setting.name: setting.default for setting in SETTINGS}


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\(([\w/.-]*)#?([\w-]*)\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / file if file else page).read_text(), re.M)
            anchors = [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]
            assert not anchor or anchor in anchors, f"{page.name}: {file}#{anchor}"
