"""What the check of one package found."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from cudawhy.tables.rows import Version, dotted


@dataclass
class Report:
    subject: str
    agreed: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    def compare(self, what: str, table: str, real: str) -> None:
        self.expect(what, table == real, f"the table has {table or 'none'}, the package has {real or 'none'}")

    def expect(self, what: str, holds: bool, otherwise: str) -> None:
        if not holds:
            self.differences.append(f"{what}: {otherwise}")
        elif what not in self.agreed:
            self.agreed.append(what)

    def lacks_release(self, release: Version, known: Iterable[Version]) -> None:
        newest = max(known)
        self.differences.append(
            f"{dotted(release)} is newer than the tables, which end at {dotted(newest)}"
            if release > newest
            else f"{dotted(release)} is not in the tables"
        )

    def __str__(self) -> str:
        lines = [f"  differs: {difference}" for difference in self.differences]
        lines += [f"  agrees: {', '.join(self.agreed)}"] if self.agreed else []
        lines += [f"  not checked: {reason}" for reason in self.unchecked]
        return "\n".join([self.subject, *lines])


def listed(versions: Iterable[Version]) -> str:
    return " ".join(map(dotted, versions))
