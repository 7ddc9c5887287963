"""Reads the README and the pages of docs/."""

import re
import textwrap

from helpers import ROOT

PAGES = {path.name: path for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def blocks(page, language):
    found = FENCE.findall(PAGES[page].read_text(encoding="utf-8"))
    return [textwrap.dedent(text) for name, text in found if name == language]


def prose(page):
    return FENCE.sub("", PAGES[page].read_text(encoding="utf-8"))


def spans(page):
    """What stands between backticks."""
    return re.findall(r"`([^`]+)`", prose(page))


def commands(page):
    return "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
