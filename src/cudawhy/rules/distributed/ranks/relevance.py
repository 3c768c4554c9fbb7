"""Whether a report on a node can explain a job's failure: by its place, its process and its time."""

from collections.abc import Collection
from dataclasses import dataclass

from cudawhy.model.clock import DAY, HOUR
from cudawhy.rules.distributed.ranks.hosts import may_be_same
from cudawhy.rules.distributed.ranks.job import Job
from cudawhy.rules.distributed.ranks.node_reports import DRIFT, ZONES, Kind, NodeReport, same_minutes

_UNTIMED_JOB = 2 * DAY  # how long a job is taken to have run where its logs do not say


@dataclass(frozen=True)
class Relevance:
    report: NodeReport
    by_process: bool  # it names one of the job's processes, or stands in the job's own log
    by_host: bool  # it is on a host where a rank failed by itself or went silent
    by_time: bool  # it came in the minutes of the failure, allowing for time zones
    distance: int  # from the failure in seconds, or from the end of its log
    doubt: str | None = None  # why it may be of another time
    objection: str | None = None  # why it explains nothing

    @property
    def tied(self) -> bool:
        return self.by_process or self.by_host or self.by_time

    @property
    def order(self) -> tuple[bool | int, ...]:
        report = self.report
        sure = (not self.by_host, bool(self.doubt), not self.tied, report.kind.value)
        return *sure, report.of_a_link, report.of_a_switch, not self.by_process, not self.by_time, self.distance


def relevance_of(report: NodeReport, job: Job, blamed_hosts: Collection[str | None]) -> Relevance:
    """`blamed_hosts` are those of the ranks at fault, with None for one that is unknown."""
    host = report.host
    seats = job.rank_map.seats_with(report.pids)
    by_process = any(may_be_same(seat.host, host) for seat in seats) or report.log in job.log_numbers
    by_host = host is not None and host in blamed_hosts
    apart = report.stamp.since(job.failed) if report.stamp and job.failed else None
    by_time = apart is not None and same_minutes(apart)
    doubt, objection = (None, None) if by_process and seats else _by_the_clock(report, job, by_time, by_host)
    if by_process:
        doubt = None
    elif host and not job.may_have_run_on(host):
        objection = "the job did not run on that host"
    elif blamed_hosts and not by_host and not any(may_be_same(host, other) for other in blamed_hosts):
        objection = objection or _from_afar(report, by_time, doubt)
    distance = abs(apart) if apart is not None else report.age or 0
    return Relevance(report, by_process, by_host, by_time, distance, doubt, objection)


def _from_afar(report: NodeReport, by_time: bool, doubt: str | None) -> str | None:
    """A dead peer makes other GPUs fail too, but only at that very time."""
    reaches = not doubt if report.kind is Kind.LOST else by_time and report.kind is Kind.BROKEN
    return None if reaches else "the failure began on another host"


def _by_the_clock(report: NodeReport, job: Job, by_time: bool, by_host: bool) -> tuple[str | None, str | None]:
    """A doubt, or an objection."""
    stamp, started, ended = report.stamp, job.started, job.ended
    if stamp is None or ended is None:
        return _by_its_age(report.age or 0), None
    failed = job.failed or ended
    early = (started or failed).since(stamp) - (0 if started else HOUR)
    if early > (ZONES if started else _UNTIMED_JOB):
        before = f"it is from {stamp.shown}, before the job"
        # A GPU that broke earlier still stops a job from starting.
        return (before, None) if by_host and not job.worked and report.kind is Kind.BROKEN else (None, before)
    if stamp.since(ended) > ZONES + HOUR:
        return None, f"it is from {stamp.shown}, after the job"
    if job.worked and failed.since(stamp) > ZONES + HOUR:
        return None, f"it is from {stamp.shown}, and the job went on long after that"
    if not by_time and (early > DRIFT or stamp.since(ended) > HOUR or failed.since(stamp) > 2 * HOUR):
        return f"by its own clock it is from {stamp.shown}, and the job failed at {failed.shown}", None
    return None, None


def _by_its_age(age: int) -> str | None:
    return f"it came {age // DAY} days before the end of that log" if age > _UNTIMED_JOB else None
