"""One job at a time on a card, whichever account runs it."""

import fcntl
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from ridgepoint.runner.cards import claimed

NOBODY = 65534


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be two accounts")
def test_a_second_account_takes_the_same_lock(cpu, monkeypatch):
    setting = replace(cpu.setting, card=replace(cpu.card, name="A card"))
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o1777)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        with claimed(setting, "0:uuid"):
            (file,) = Path(folder).iterdir()
        file.chmod(0o644)
        os.seteuid(NOBODY)
        try:
            with claimed(setting, "0:uuid"), file.open() as other, pytest.raises(BlockingIOError):
                fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
        finally:
            os.seteuid(0)
