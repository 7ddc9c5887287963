"""What the manual links to, names and quotes exists."""

import re
import subprocess

import pytest

from helpers import KB_OPT, ROOT
from manual import PAGES, blocks, prose, spans

SOURCE = r"(cases|cmake|examples|fuzz|include|lib|python|scripts|test|tuned|unittests)/[\w./*-]*"


def links(page):
    return re.findall(r"\]\(([^)]+)\)", re.sub(r"`[^`]+`", "", prose(page)))


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for link in links(page):
        if link.startswith("https://"):
            continue
        file, _, anchor = link.partition("#")
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), link
        assert not anchor or anchor in anchors(target.name), link


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", prose("README.md"), re.MULTILINE)
    assert sorted(["README.md", *listed]) == sorted(PAGES)


@pytest.mark.parametrize("page", PAGES)
def test_named_files_exist(page):
    words = " ".join([*spans(page), *blocks(page, "sh")]).split()
    named = [word for word in words if re.fullmatch(SOURCE, word)]
    root = ROOT / "examples/pass" if page == "first-pass.md" else ROOT
    assert [name for name in named if not any([*root.glob(name), *ROOT.glob(name)])] == []


@pytest.mark.parametrize(
    ("page", "language"),
    [
        ("extending.md", "cpp"),
        ("first-pass.md", "cpp"),
        ("first-pass.md", "cmake"),
        ("dialects.md", "mlir"),
    ],
)
def test_excerpts_are_in_their_files(page, language):
    """An excerpt opens with its file's name in a comment, and `...` stands for what is left out."""
    excerpts = [text for text in blocks(page, language) if text.startswith(("// ", "# "))]
    assert excerpts
    for excerpt in excerpts:
        name, _, text = excerpt.lstrip("/# ").partition("\n")
        source = " ".join((ROOT / name).read_text(encoding="utf-8").split())
        for part in text.split("\n...\n"):
            assert " ".join(part.split()) in source, name


def test_the_pipeline_is_listed_in_order():
    command = [KB_OPT, "--kb-pipeline", "--dump-pass-pipeline", ROOT / "test/Compiler/example.mlir"]
    dumped = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    table = prose("dialects.md").split("## The pipeline")[1].split("\n\n")[1]
    assert re.findall(r"`(kbt?-[a-z-]+)`", table) == re.findall(r"kbt?-[a-z-]+", dumped)
