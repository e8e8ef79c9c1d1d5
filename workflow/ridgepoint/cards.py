"""Which cards a run is planned for, and which of them a job takes."""

import itertools
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ridgepoint.device import probe
from ridgepoint.device.probe import Found
from ridgepoint.errors import UserError
from ridgepoint.plan.card import Card
from ridgepoint.plan.config import Config
from ridgepoint.plan.jobs import Setting


def _usable(found: Sequence[Found], card: Card) -> list[Found]:
    """Those of that model. One that another process is using counts only if all are so."""
    alike = [each for each in found if (each.card.name, each.card.arch) == (card.name, card.arch)]
    return [each for each in alike if not each.busy] or alike


def cards_for(config: Config) -> list[Found]:
    """A declared card has no sizes and no driver: only a job can ask for those."""
    if config.card and config.device != "cpu":
        card = Card(config.card.name, config.card.arch, 0, 0, 0, "")
        return [Found(card, cublas=probe.cublas_version())]
    found = probe.find_devices(config.device)
    return _usable(found, found[0].card)


def as_argument(cards: Sequence[Found], device: str) -> str:
    """For `claimed`. Cards that planning has not seen are looked for by the job, as `device`."""
    return ",".join(f"{each.index}:{each.uuid}" for each in cards if each.uuid) or device


def _verified(setting: Setting, device: str) -> list[Found]:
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


@contextmanager
def claimed(setting: Setting, cards: str) -> Iterator[Found]:
    """The first that no other job on this machine holds, of this checkout or any other."""
    from filelock import FileLock, Timeout

    if setting.card.is_cpu:
        yield Found(setting.card)
        return
    if ":" in cards:
        pairs = (each.split(":") for each in cards.split(","))
        offered = [Found(setting.card, int(index), uuid) for index, uuid in pairs]
    else:
        offered = _verified(setting, cards)
    for found in itertools.cycle(offered):
        lock = FileLock(Path(tempfile.gettempdir(), f"ridgepoint-{found.uuid}.lock"), mode=0o666)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            time.sleep(0.1 / len(offered))
            continue
        try:
            yield found
        finally:
            lock.release()
        return
