"""A config far past a limit is refused before the slow parser sees it."""

import pytest

from ridgepoint.config import layers
from ridgepoint.errors import UserError

MANY = "".join(f"- {{name: e{i}, operation: gemm, shapes: 1x1x1}}\n" for i in range(20_000))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            f"seed: 1\nexperiments:\n{MANY}",
            ":2: experiments: there are more than the limit of 2,000",
        ),
        (
            f"x-all: &all\n{MANY}experiments: *all",
            ":20002: experiments: there are more than the limit",
        ),
        ("experiments: " + "[" * 50_000, ":1: is nested too deeply"),
        ("".join(f"{' ' * i}a:\n" for i in range(1000)), ":51: is nested too deeply"),
        ("x: " + "{a: " * 5000 + "}" * 5000, ":1: is nested too deeply"),
    ],
    ids=range(5),
)
def test_it_is_refused_unparsed(plan, monkeypatch, text, message):
    monkeypatch.delattr(layers, "YAML")
    with pytest.raises(UserError, match=f"^config.yaml{message}"):
        plan(text)


def test_only_picks_one_of_more_experiments_than_a_run_takes(plan):
    text = "device: cpu\nexperiments:\n" + "".join(MANY.splitlines(True)[:2001])
    assert [each.name for each in plan(text, only="e7").experiments] == ["e7"]
