"""The manual's links, and the tests that it names."""

import re

import pytest

from ridgepoint.files import project_root

ROOT = project_root()
PAGES = sorted(
    page
    for pattern in ("*.md", "docs/*.md", "kernels/*/*.md", "workflow/*.md")
    for page in ROOT.glob(pattern)
)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


def test_each_cheat_names_a_test_that_exists():
    named = re.findall(r"`(\w+/test_\w+\.py)(?:::(\w+))?`", (ROOT / "docs/cheats.md").read_text())
    assert named
    for file, test in named:
        assert f"def {test or 'test_'}" in (ROOT / "tests" / file).read_text()
