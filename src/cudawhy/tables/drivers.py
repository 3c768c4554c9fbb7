"""The drivers that serve some cards and a CUDA together."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from cudawhy.tables.card_drivers import first_driver, last_driver
from cudawhy.tables.cards import Card
from cudawhy.tables.rows import Version
from cudawhy.tables.toolkits import oldest_driver, toolkits


def driver_number(driver: Version) -> str:
    """As NVIDIA writes it: 450.80.02."""
    return ".".join(f"{part:02}" for part in driver)


class DriverRange(NamedTuple):
    first: Version = ()
    last: int | None = None  # a major number

    @property
    def empty(self) -> bool:
        return self.last is not None and self.first[:1] > (self.last,)

    def too_new(self, driver: Version) -> bool:
        """Windows numbers a branch's later releases higher, such as 582 in 580, so only the next branch is too new."""
        if self.last is None:
            return False
        later = (kit.driver["linux"][0] for kit in toolkits().values() if kit.driver["linux"][0] > self.last)
        return driver[0] >= min(self.last // 10 * 10 + 10, *later)

    def holds(self, driver: Version) -> bool:
        """A bare branch, such as 450, passes where any of its releases does."""
        return not self.empty and driver >= self.first[: len(driver)] and not self.too_new(driver)

    def with_cuda(self, cuda: Version, system: str) -> "DriverRange":
        return DriverRange(max(self.first, oldest_driver(cuda, system) or ()), self.last)

    def least(self, driver: Version = ()) -> str:
        """The branch, or the whole number where `driver` is an earlier release of that branch."""
        return driver_number(self.first if driver[:1] == self.first[:1] else self.first[:1])

    def __str__(self) -> str:
        if self.last is None:
            return f"{self.least()} or later" if self.first else "any"
        if not self.first:
            return f"{self.last} or earlier"
        return f"{self.least()} to {self.last}" if self.first[0] < self.last else str(self.last)


_NO_DRIVER = DriverRange((1,), 0)
FIRST_WITH_OPEN_MODULE, FIRST_WITHOUT_CLOSED_MODULE = (7, 5), (10, 0)  # `open-modules-only`


def kernel_modules_clash(chips: Collection[Version]) -> bool:
    """On Linux, Blackwell needs the open kernel module, which cannot run cards before Turing (`open-modules-only`)."""
    return bool(chips) and min(chips) < FIRST_WITH_OPEN_MODULE and max(chips) >= FIRST_WITHOUT_CLOSED_MODULE


def drivers_for(cards: Iterable[Card], system: str) -> DriverRange:
    system = "windows" if system == "windows" else "linux"
    chips = [(card, chip) for card in cards for chip in card.capabilities]
    if system == "linux" and kernel_modules_clash([chip for _, chip in chips]):
        return _NO_DRIVER
    return DriverRange(
        max((first_driver(card, chip, system).floor for card, chip in chips), default=()),
        min(filter(None, (last_driver(card, chip, system) for card, chip in chips)), default=None),
    )


def newest_branch() -> int:
    return max(kit.driver["linux"][0] for kit in toolkits().values())
