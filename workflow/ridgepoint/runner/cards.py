"""Which cards a run is planned for, and which of them a job takes."""

import fcntl
import itertools
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ridgepoint.config.models import Config
from ridgepoint.device import probe
from ridgepoint.device.probe import FoundDevice
from ridgepoint.errors import UserError
from ridgepoint.spec.card import Card
from ridgepoint.store.jobs import Setting


def _usable(found: Sequence[FoundDevice], card: Card) -> list[FoundDevice]:
    """The GPUs of the planned model, without the busy ones unless all are busy."""
    alike = [each for each in found if (each.card.name, each.card.arch) == (card.name, card.arch)]
    return [each for each in alike if not each.busy] or alike


def cards_for(config: Config) -> list[FoundDevice]:
    """The GPUs to plan for. A card that the config declares lacks its sizes and its driver,
    which only a job can find out."""
    if config.card and config.device != "cpu":
        card = Card(config.card.name, config.card.arch, 0, 0, 0, "")
        return [FoundDevice(card, cublas=probe.cublas_version())]
    found = probe.find_devices(config.device)
    return _usable(found, found[0].card)


def as_argument(cards: Sequence[FoundDevice], device: str) -> str:
    """The GPUs as a command-line argument for `claimed`. If planning saw none, the job looks for
    `device` itself."""
    return ",".join(f"{each.index}:{each.uuid}" for each in cards if each.uuid) or device


def _verified(setting: Setting, device: str) -> list[FoundDevice]:
    wanted, found = setting.card, probe.find_devices(device)
    if not (usable := _usable(found, wanted)):
        cards = {f"{f.card.name} ({f.card.arch})" for f in found if not f.card.is_cpu}
        raise UserError(
            f"The run is planned for {wanted.name} ({wanted.arch}), but this job has "
            f"{', '.join(sorted(cards)) or 'no GPU'}. Correct `card`, or ask for other nodes."
        )
    if (cublas := usable[0].cublas) != (planned := setting.versions["cublas"]):
        raise UserError(f"The run is planned for cuBLAS {planned}, but this job has {cublas}.")
    return usable


def _open_lock(found: FoundDevice) -> int:
    """Opens a card's lock file, which another account may own. Reading is enough for a flock, and
    Linux refuses O_CREAT on another's file in the temporary folder."""
    path = Path(tempfile.gettempdir(), f"ridgepoint-{found.uuid}.lock")
    with suppress(FileExistsError):
        made = os.open(path, os.O_CREAT | os.O_EXCL)
        os.fchmod(made, 0o666)
        os.close(made)
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)


@contextmanager
def claimed(setting: Setting, cards: str) -> Iterator[FoundDevice]:
    """Waits for a GPU that no other job on this machine holds, of any checkout, and holds it."""
    if setting.card.is_cpu:
        yield FoundDevice(setting.card)
        return
    if ":" in cards:
        pairs = (each.split(":") for each in cards.split(","))
        offered = [FoundDevice(setting.card, int(index), uuid) for index, uuid in pairs]
    else:
        offered = _verified(setting, cards)
    for found in itertools.cycle(offered):
        with os.fdopen(_open_lock(found)) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.1 / len(offered))
                continue
            yield found
            return
