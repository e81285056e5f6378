"""Every link in the manual has a target, and the README links to every page."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]


def list_links(page):
    return [link.partition("#")[::2] for link in re.findall(r"\]\(([^)\s]+)\)", page.read_text())]


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_has_a_target():
    broken = []
    for page in PAGES:
        for file, anchor in list_links(page):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken.append((page.name, file, anchor))
    assert not broken


def test_readme_links_to_every_page():
    assert {ROOT / file for file, _ in list_links(PAGES[0])} >= set(PAGES[1:])
