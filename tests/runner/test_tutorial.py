"""Follows docs/tutorial.md, on a GPU if there is one."""

import re

import pytest

from ridgepoint.files import project_root

pytestmark = pytest.mark.slow

BLOCK = re.compile(r"(?:`(\S+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)


def test_the_steps_lead_to_a_roofline(project, cpu):
    pytest.importorskip("torch")
    project.borrow_builds(cpu)
    for file, language, text in BLOCK.findall((project_root() / "docs/tutorial.md").read_text()):
        if language == "sh":
            said = project.run(["bash", "-ec", text], succeeds="# fails" not in text)
        elif language == "text":
            assert re.search(re.escape(text.strip()).replace(re.escape("..."), ".*"), said)
        else:
            (project.root / file).write_text(text)

    device = re.search(r"Tables: results/(.*?)/", said)[1]
    checks = project.table("checks", device).query("variant == 'block_per_row'")
    assert checks.query("status == 'ok'")["params"].nunique() == 6
    roofline = (project.root / "results" / device / "plots" / "roofline.svg").read_text()
    assert ("Never recorded: ./rmsnorm" if device == "cpu" else "block_per_row") in roofline
