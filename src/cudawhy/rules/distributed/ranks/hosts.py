"""One name for each machine, however the logs call it: in full or short, by address, or by a pod that ran on it."""

import re
from collections.abc import Iterable
from functools import lru_cache

_NAMELESS = ("localhost", "127.0.0.1", "0.0.0.0", "unknown", "none")
_ADDRESS = re.compile(r"[\d.]+|[0-9a-f]{56}")
_MAX_HOPS = 6


def is_address(host: str) -> bool:
    return bool(_ADDRESS.fullmatch(host))


@lru_cache(maxsize=256)
def key_of(name: str) -> str:
    return name if is_address(name) else name.lower().partition(".")[0]


class Hosts:
    def __init__(self, names: Iterable[str] = ()) -> None:
        self._spelled: dict[str, str] = {}
        self._stands_for: dict[str, str] = {}
        for name in names:
            self.add(name)

    def __contains__(self, key: object) -> bool:
        return key in self._spelled

    def add(self, name: str, official: bool = False) -> None:
        """`official`: the scheduler calls it so. Otherwise the shortest spelling is shown."""
        key = key_of(name)
        if (key not in _NAMELESS and (official or key not in self._spelled)) or (
            key in self._spelled and len(name) < len(self._spelled[key]) and key not in self._stands_for.values()
        ):
            self._spelled[key] = name

    def equate(self, name: str, host: str) -> None:
        if key_of(name) in _NAMELESS or key_of(host) in _NAMELESS:
            return
        self._spelled.setdefault(key_of(name), name)
        self.add(host, official=not is_address(name))
        if self.name_of(host) != self.name_of(name):
            self._stands_for.setdefault(key_of(name), key_of(host))

    def name_of(self, name: str | None) -> str | None:
        if not name or (key := key_of(name)) in _NAMELESS:
            return None
        for _ in range(_MAX_HOPS):
            key = self._stands_for.get(key, key)
        return self._spelled.get(key, name)

    def ray_ids(self) -> dict[str, str]:
        return {host: key for key in self._stands_for if len(key) == 56 and (host := self.name_of(key))}


def may_be_same(one: str | None, other: str | None) -> bool:
    """A name and an address that nothing links cannot be compared."""
    return not one or not other or one == other or is_address(one) != is_address(other)
