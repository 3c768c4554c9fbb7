"""Tells the unrelated jobs of one folder apart."""

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass, field

from cudawhy.engine.frames import entry_point, is_launcher
from cudawhy.engine.last_run import is_own_error, role_of
from cudawhy.engine.registry import Role
from cudawhy.engine.settings_by_machine import Identity, contradict, identity_of
from cudawhy.model.clock import DAY, Stamp, stamp_in
from cudawhy.model.facts import Level, Signal, Traceback
from cudawhy.model.process_facts import Exit, Extent, Managed, Placement, Reporter
from cudawhy.rules.distributed.ranks.log_index import Log, Moment
from cudawhy.rules.distributed.ranks.log_paths import family_of, shared_length

_APART = 1.1 * DAY  # more than any two time zones
_MAX_COMPARED = 64
_Claim = tuple[str, int, int | None]  # a way of knowing a rank, the rank, and the attempt


@dataclass
class _Traits:
    """Of some logs that surely belong together."""

    logs: list[Log] = field(default_factory=list)
    ids: set[str] = field(default_factory=set)
    scripts: set[str] = field(default_factory=set)
    worlds: set[int] = field(default_factory=set)
    stems: set[str] = field(default_factory=set)
    shapes: set[str] = field(default_factory=set)
    claims: dict[_Claim, str] = field(default_factory=dict)  # with the folder of the log that makes each
    machine: Identity = frozenset()
    deaths: set[str] = field(default_factory=set)  # what each program died of, by itself
    ranked: bool = False
    troubled: bool = False
    ended: Stamp | None = None

    def absorb(self, other: "_Traits") -> None:
        self.logs += other.logs
        self.ids |= other.ids
        self.scripts |= other.scripts
        self.worlds |= other.worlds
        self.stems |= other.stems
        self.shapes |= other.shapes
        self.claims |= other.claims
        self.deaths |= other.deaths
        self.machine = self.machine or other.machine
        self.ranked, self.troubled = self.ranked or other.ranked, self.troubled or other.troubled
        self.ended = self.ended or other.ended


def jobs_in(logs: Sequence[Log]) -> list[list[Log]]:
    families: dict[tuple[str, str | None], _Traits] = {}
    for log in logs:
        traits = _traits_of(log)
        key = (family_of(log.name, log.filed_under), min(traits.ids, default=None) if log.name.rank is None else None)
        families.setdefault(key, _Traits()).absorb(traits)
    jobs: list[_Traits] = []
    # Ranked logs make the jobs, and the others join the nearest.
    for traits in sorted(families.values(), key=lambda traits: not traits.ranked):
        fitting = [job for job in jobs[-_MAX_COMPARED:] if not _conflict(job, traits)]
        if fitting:
            max(fitting, key=lambda job: _nearness(job, traits)).absorb(traits)
        else:
            jobs.append(traits)
    return [sorted(job.logs, key=lambda log: log.number) for job in jobs]


def _traits_of(log: Log) -> _Traits:
    name, exits, placements, tracebacks = log.name, log.all(Exit), log.all(Placement), log.all(Traceback)
    claims, told = _claims_of(log), [one.job for one in log.all(Managed) if one.job]
    fatal = [(script, one) for one in tracebacks[-4:] if not is_launcher(one) and (script := entry_point(one))]
    errors = [signal for signal in log.all(Signal) if signal.level is Level.ERROR]
    ends: list[Moment | Exit | Extent] = [*errors[-1:], *exits[-1:], log.extent, *log.facts[::-1][:_MAX_COMPARED]]
    stamps = map(stamp_in, [*(one.origin.text for one in ends), log.extent.first.text])
    return _Traits(
        [log],
        {name.job} if name.job else set(told[-1:]),
        {re.split(r"[\\/]", script)[-1] for script, _ in fatal if script.endswith(".py")},
        {one.world for one in placements if one.world and not one.in_group},
        {name.stem},
        {re.sub(r"\d+", "", name.stem)},
        claims,
        identity_of(log.settings),
        _deaths([one for _, one in fatal], errors) if fatal else set(),
        any((claims, name.of_one_rank, placements, {one.reporter for one in exits} - {Reporter.OTHER})),
        bool(errors or tracebacks),
        next(filter(None, stamps), None),
    )


def _claims_of(log: Log) -> dict[_Claim, str]:
    name = log.name
    ranks = [("own" if name.of_one_rank else "among others", rank) for rank in (*log.stated_ranks, name.rank)]
    ranks += [("ended", one.rank) for one in log.all(Exit)]
    return {(way, rank, name.attempt): name.path.rpartition("/")[0] + "/" for way, rank in ranks if rank is not None}


def _deaths(fatal: list[Traceback], errors: list[Signal]) -> set[str]:
    if errors:
        return {signal.key for signal in errors if role_of(signal) is Role.FAULT}
    return {one.exception for one in fatal if one.exception and is_own_error(one)}


def _conflict(job: _Traits, other: _Traits) -> bool:
    if job.ids and other.ids:
        return job.ids.isdisjoint(other.ids)
    if not job.stems.isdisjoint(other.stems):
        return False
    if _differ(job.scripts, other.scripts) or _differ(job.worlds, other.worlds):
        return True
    if job.ended and other.ended and abs(job.ended.since(other.ended)) > _APART:
        return True
    both_alone = not (job.ranked or other.ranked) and job.troubled and other.troubled
    if both_alone and (_differ(job.deaths, other.deaths) or contradict(job.machine, other.machine)):
        return True
    return _claim_one_rank(job, other) or (job.ranked and _is_a_stranger(other, job))


def _differ(ours: Set[object], theirs: Set[object]) -> bool:
    return bool(ours and theirs) and ours.isdisjoint(theirs)


def _claim_one_rank(job: _Traits, other: _Traits) -> bool:
    # A launcher's log may repeat its ranks' own, from the same folder or one above.
    for (kind, rank, attempt), folder in other.claims.items():
        twin = job.claims.get(({"own": "among others", "among others": "own"}.get(kind, ""), rank, attempt))
        if twin and not ("/" in (twin, folder) or twin.startswith(folder) or folder.startswith(twin)):
            return True
    return not job.claims.keys().isdisjoint(other.claims)


def _is_a_stranger(other: _Traits, job: _Traits) -> bool:
    """A program that failed by itself, with no sign of being one of the job's processes."""
    if other.ranked or not other.troubled or not job.shapes.isdisjoint(other.shapes) or job.scripts & other.scripts:
        return False
    return bool(other.scripts) and not any(log.host for log in other.logs)


def _nearness(job: _Traits, other: _Traits) -> tuple[bool, bool, int]:
    shared = max(shared_length(log.name.path, other.logs[0].name.path) for log in (job.logs[0], job.logs[-1]))
    return bool(job.ids & other.ids), bool(job.stems & other.stems), shared
