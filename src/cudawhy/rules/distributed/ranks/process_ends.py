"""How each process of a job ended: by a fault of its own, or because another one did."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import filterfalse

from cudawhy.engine.context import Context
from cudawhy.engine.frames import is_launcher
from cudawhy.engine.last_run import is_aftermath, role_of
from cudawhy.engine.registry import Role
from cudawhy.model.facts import Event, Level, Milestone, Origin, Signal, Traceback
from cudawhy.model.process_facts import Exit, Reporter
from cudawhy.rules.distributed.ranks.log_index import Log
from cudawhy.rules.distributed.ranks.rank_attribution import RankAttribution
from cudawhy.rules.distributed.ranks.rank_map import Who


class Fate(Enum):
    FAULT = auto()  # it printed a GPU error
    CRASH = auto()  # it raised an ordinary exception
    KILLED = auto()  # by SIGKILL, and not by its launcher
    SIGNALLED = auto()  # a segmentation fault or the like
    WAITED = auto()
    ORPHANED = auto()  # it lost its peer
    EXITED = auto()  # with a failing code, and no error that bears its name
    ENDED = auto()  # by its launcher or scheduler
    FINISHED = auto()


OWN = (Fate.FAULT, Fate.CRASH, Fate.KILLED, Fate.SIGNALLED)
FOLLOWED = (Fate.WAITED, Fate.ORPHANED)
_VICTIMS = {
    **dict.fromkeys(("collective-timeout", "store-timeout", "collectives-differ"), Fate.WAITED),
    **dict.fromkeys(("peer-gone", "connect-failed", "no-route"), Fate.ORPHANED),
}
_WRAPPERS = ("nccl-system", "nccl-error")  # another line of the same exception says more, if any does
_ILL, _ABORT, _BUS, _FPE, _KILL, _SEGV = -4, -6, -7, -8, -9, -11
Error = Signal | Traceback


@dataclass(slots=True)
class ProcessEnd:
    who: Who
    fate: Fate
    origin: Origin
    error: Error | None = None
    exit: Exit | None = None
    late: list[Error] = field(default_factory=list)  # a victim's errors after the one that made it so


class ProcessEnds:
    def __init__(self, logs: list[Log], speakers: RankAttribution) -> None:
        self._speakers = speakers
        self.runs = Context(speakers.facts).runs
        self._starts = {number: run.start for number, run in self.runs.items()}
        self.exits = [one for log in logs for one in log.all(Exit) if self._is_current(one.origin)]
        stops = [run.stopped for run in self.runs.values() if run.stopped]
        self.stopped = next((stop for stop in stops if not self._follows_a_failure(stop)), None)
        self.of = {who: _by_errors(who, own) for who, own in self._errors_by_process().items()}
        if self.stopped and not self.having(*OWN, Fate.WAITED):  # those stopped last notice those stopped first
            self.of = {who: ProcessEnd(who, Fate.ENDED, self.stopped) for who in self.of}
        self._take_exits()
        for fact in speakers.facts:
            if isinstance(fact, Milestone) and fact.event is Event.FINISH and self._is_current(fact.origin):
                who = speakers.who(fact)
                self.of.setdefault(who, ProcessEnd(who, Fate.FINISHED, fact.origin))

    def having(self, *fates: Fate) -> list[ProcessEnd]:
        return [outcome for outcome in self.of.values() if outcome.fate in fates]

    def telling(self, with_late_errors: bool) -> list[Signal | Traceback | Milestone]:
        """The facts, without those that tell only of the job's tear-down."""
        late = set() if with_late_errors else {id(error) for one in self.of.values() for error in one.late}
        return [fact for fact in self._speakers.facts if id(fact) not in late and not self._is_tear_down(fact)]

    def _is_tear_down(self, fact: Signal | Traceback | Milestone) -> bool:
        if isinstance(fact, Milestone):
            stop = fact.event is Event.STOPPED and self._is_current(fact.origin)
            return stop and self._follows_a_failure(fact.origin)
        if isinstance(fact, Signal) and fact.key != "oom-killer" and self._speakers.exit_behind(fact):
            outcome = self.of.get(self._speakers.who(fact))
            return outcome is not None and outcome.fate not in OWN
        return False

    def _is_current(self, origin: Origin) -> bool:
        return origin.position >= self._starts.get(origin.log, 0)

    def _follows_a_failure(self, stop: Origin) -> bool:
        """srun cancels the step when one task has failed, in the words that it uses for scancel."""
        if "DUE TO" in stop.text or "CANCELLED" not in stop.text:
            return "FAILURE" in stop.text
        earlier = (one for one in self.exits if one.origin.log == stop.log and one.origin.position < stop.position)
        return "STEP" in stop.text and any(one.reporter is Reporter.SRUN and one.code != -15 for one in earlier)

    def _errors_by_process(self) -> dict[Who, list[Error]]:
        errors: dict[Who, list[Error]] = {}
        for error in sorted(self._errors(), key=lambda error: (error.origin.log, error.origin.position)):
            errors.setdefault(self._speakers.who(error), []).append(error)
        if all(who.rank is None for who in errors):
            return errors
        # Older releases print the aftermath with no rank.
        return {who: own for who, own in errors.items() if who.rank is not None or not all(map(_trails, own))}

    def _errors(self) -> Iterator[Error]:
        for run in self.runs.values():
            yield from (crash for crash in run.crashes if crash.frames and not is_launcher(crash))
            for signal in run.signals:
                role = role_of(signal)
                counts = signal.level is Level.ERROR or role is Role.VICTIM
                if counts and role in (Role.FAULT, Role.SYMPTOM, Role.VICTIM):
                    yield from [] if self._speakers.exit_behind(signal) else [signal]

    def _take_exits(self) -> None:
        torn_down = {
            who for one in self.exits if one.reporter is Reporter.TEARDOWN for who in self._speakers.leavers(one)
        }
        first_of_srun: dict[int, int] = {}  # it kills the tasks that outlast the first to fail
        for one in sorted(self.exits, key=lambda one: one.origin.position):
            if one.reporter is Reporter.SRUN and one.code != _KILL:
                first_of_srun.setdefault(one.origin.log, one.origin.position)
        for one in sorted(self.exits, key=lambda one: one.reporter is Reporter.TEARDOWN):
            swept_up = one.reporter is Reporter.SRUN and one.origin.position > first_of_srun.get(
                one.origin.log, 1 << 62
            )
            for who in self._speakers.leavers(one):
                fate = _by_exit(one, who in torn_down or swept_up or self.stopped is not None)
                outcome = self.of.setdefault(who, ProcessEnd(who, fate, one.origin))
                if outcome.error is None and fate in OWN:
                    outcome.fate, outcome.origin = fate, outcome.origin if outcome.fate is fate else one.origin
                outcome.exit = outcome.exit or one


def _by_exit(one: Exit, expected: bool) -> Fate:
    if one.code in (_ILL, _BUS, _FPE, _SEGV):
        return Fate.SIGNALLED
    if one.code in (_KILL, 128 - _KILL):
        return Fate.ENDED if expected else Fate.KILLED
    return Fate.EXITED if one.code > 0 or one.code == _ABORT else Fate.ENDED


def _by_errors(who: Who, errors: list[Error]) -> ProcessEnd:
    signals = [error for error in errors if isinstance(error, Signal)]
    telling = [error for error in errors if not (isinstance(error, Signal) and error.key in _WRAPPERS)]
    telling = list(filterfalse(_trails, telling)) or telling
    firsts = list({error.origin.log: error for error in reversed(telling)}.values())  # logs have no order among them
    if own := [*filterfalse(_is_a_victims, firsts), *filter(_stands_alone, signals)]:
        first = next((signal for signal in signals if signal in own), own[0])
        return ProcessEnd(who, Fate.FAULT if isinstance(first, Signal) else Fate.CRASH, first.origin, first)
    first = firsts[-1] if firsts else errors[0]
    fate = _VICTIMS.get(first.key, Fate.ORPHANED) if isinstance(first, Signal) else Fate.ORPHANED
    return ProcessEnd(who, fate, first.origin, first, late=list(filterfalse(_is_a_victims, telling)))


def _trails(error: Error) -> bool:
    return isinstance(error, Signal) and is_aftermath(error)


def _is_a_victims(error: Error) -> bool:
    return isinstance(error, Signal) and error.key in _VICTIMS


def _stands_alone(signal: Signal) -> bool:
    """Aborting a communicator can make CUDA calls and NVLink transfers fail, but no other fault."""
    return role_of(signal) is Role.FAULT and signal.key not in (*_VICTIMS, "nvlink-error")
