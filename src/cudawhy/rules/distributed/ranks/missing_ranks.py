"""Where only victims spoke, finds the ranks that they waited for. The surest evidence is tried first."""

import re
from collections import Counter
from dataclasses import replace

from cudawhy.engine.context import as_evidence
from cudawhy.model.facts import Signal
from cudawhy.model.process_facts import Absence, Elision, Work
from cudawhy.model.text import counted
from cudawhy.rules.distributed.ranks.hosts import Hosts, is_address
from cudawhy.rules.distributed.ranks.job import Job
from cudawhy.rules.distributed.ranks.process_ends import FOLLOWED, Fate, ProcessEnd
from cudawhy.rules.distributed.ranks.stalled_collectives import LOOK_AT_THE_RANK, suspects_in
from cudawhy.rules.distributed.ranks.suspects import Manner, Suspects, named

_OWN_TIMEOUT = re.compile(r"Watchdog caught|Timed out waiting|before timing out|from this local rank")
_BYSTANDER = re.compile(r"dump signal|watchdog got stuck|[Hh]eartbeat monitor timed out")
_CALL = re.compile(r"SeqNum=(\d+), OpType=(\w+)")
_PEER = re.compile(r"(?:from|remote) peer ([\w.-]+)<|by peer \[([\d.]+)\]|[Cc]onnect to ([\d.]+)<")


def missing_ranks_of(job: Job, hosts: Hosts) -> Suspects | None:
    recorded = suspects_in(job.recordings) if job.recordings else None
    if recorded and recorded.ranks and recorded.proven:
        return recorded
    if not job.outcomes.having(*FOLLOWED):
        return recorded
    if told := _named_by_torch(job) or _behind_in_count(job) or _in_another_call(job):
        silent = _silent(job)
        if silent and silent.host and set() < set(told.ranks) < set(silent.ranks):
            return replace(silent, evidence=(*told.evidence, *silent.evidence))
        return told
    if recorded and (recorded.ranks or len(job.recordings) >= max(len(job.ranks), 2)):
        return recorded
    return _silent(job) or _named_peer(job, hosts) or recorded or _unheard(job)


def _named_by_torch(job: Job) -> Suspects | None:
    for absence in job.all(Absence):
        # The ranks of a barrier that only waited for rank 0's word blame rank 0.
        if absence.ranks != (0,) or 0 not in job.by_rank:
            summary = f"{named(absence.ranks)} never joined a collective that the others waited at"
            return Suspects(absence.ranks, summary, (as_evidence(absence.origin),), LOOK_AT_THE_RANK, proven=True)
    return None


def _behind_in_count(job: Job) -> Suspects | None:
    counts = [(rank, work) for work in job.all(Work) if (rank := job.rank_map.who(work.origin).rank) is not None]
    waiting = {rank for rank, work in counts if work.enqueued > work.completed}
    waiting |= {rank for rank, texts in _timeouts(job).items() if any(map(_OWN_TIMEOUT.search, texts))}
    awaited: dict[str, int] = {}
    for _, work in counts:
        if work.enqueued > work.completed:
            awaited[work.group] = max(awaited.get(work.group, 0), work.completed + 1, 1)
    behind = {
        rank: work for rank, work in counts if rank not in waiting and work.enqueued < awaited.get(work.group, -1)
    }
    if not behind:
        return None
    work = next(iter(behind.values()))
    summary = f"{named(behind)} never joined collective number {awaited[work.group]}, which the others waited at"
    evidence = as_evidence(
        work.origin, f"it had nothing under way, and the others had gone on to {awaited[work.group]}"
    )
    return Suspects(tuple(sorted(behind)), summary, (evidence,), LOOK_AT_THE_RANK, proven=True)


def _timeouts(job: Job) -> dict[int, list[str]]:
    texts: dict[int, list[str]] = {}
    for fact in job.speakers.facts:
        if isinstance(fact, Signal) and fact.key == "collective-timeout":
            rank = job.speakers.who(fact).rank
            texts.setdefault(-1 if rank is None else rank, []).append(fact.origin.text)
    return texts


def _in_another_call(job: Job) -> Suspects | None:
    """All timed out at the same number, and a few in another operation."""
    if len({work.group for work in job.all(Work)}) > 1:
        return None
    calls = {rank: call for rank, one in job.by_rank.items() if (call := _CALL.search(one.origin.text))}
    if len({call[1] for call in calls.values()}) != 1 or len(calls) < len(job.ranks):
        return None
    (usual, most), *others = Counter(call[2] for call in calls.values()).most_common()
    odd = [rank for rank, call in calls.items() if call[2] != usual]
    if not others or {usual, calls[odd[0]][2]} & {"SEND", "RECV", "COALESCED"}:
        return None
    summary = (
        f"the ranks called different collectives: at number {calls[odd[0]][1]}, {named(odd)} called "
        f"{calls[odd[0]][2]}, and {counted(most)} called {usual}"
    )
    evidence = (as_evidence(job.by_rank[odd[0]].origin),)
    return Suspects(
        tuple(sorted(odd)) if most > len(odd) else (), summary, evidence, proven=True, manner=Manner.AT_ODDS
    )


def _quiet_ranks(job: Job) -> list[int] | None:
    """Those that waited for nobody. None where a missing line proves nothing."""
    victims = job.outcomes.having(*FOLLOWED)
    stems = {one.who.label[0] for one in victims if one.who.rank is None and one.who.label}
    # A C++ error is printed again, without its label, when the process aborts.
    labelled = {log.name.stem for log in job.logs if log.stated_ranks}
    if job.all(Elision) or stems - labelled or all(one.who.rank is None for one in victims):
        return None
    waited = {one.who.rank for one in victims} - _bystanders(job)
    waited |= {rank for rank, said in job.last_words.items() if _OWN_TIMEOUT.search(said.text)}
    return [rank for rank in job.ranks if rank not in waited]


def _bystanders(job: Job) -> set[int]:
    """Beside ranks that timed out, those that only heard of it, or whose watchdog was stuck."""
    texts = _timeouts(job)
    others = {rank: own for rank, own in texts.items() if not any(map(_OWN_TIMEOUT.search, own))}
    return {rank for rank, own in others.items() if len(others) < len(texts) and all(map(_BYSTANDER.search, own))}


def _silent(job: Job) -> Suspects | None:
    quiet = _quiet_ranks(job)
    if quiet and not job.outcomes.having(Fate.WAITED):
        quiet = sorted(set(quiet) - _outlived_a_victim(job))
    if not quiet:
        return None
    # A rank that the launcher ended may have been a moment from its own timeout.
    left = [rank for rank in quiet if rank in job.by_rank and job.by_rank[rank].fate in (Fate.EXITED, Fate.FINISHED)]
    return _silence_of(left if len(left) == 1 else quiet, job)


def _silence_of(quiet: list[int], job: Job) -> Suspects | None:
    """None where they are too many, or the job too small, for their silence to mean anything."""
    hosts = {job.seat(rank).host for rank in quiet}
    host = hosts.pop() if len(hosts) == 1 else None
    heard = all(rank in job.last_words or rank in job.by_rank for rank in quiet)
    whole = len(quiet) > 1 and quiet == job.rank_map.ranks_on(host)
    logged = heard or any(log.host == host for log in job.logs if host)
    many = len(quiet) > max(len(job.ranks) // (4 if heard else 8), 1)
    if (many and not (whole and logged)) or (not logged and len(job.ranks) < 3):
        return None
    return _silent_suspects(quiet, host if whole else None, heard, job)


def _silent_suspects(quiet: list[int], host: str | None, heard: bool, job: Job) -> Suspects:
    others = counted(len(job.ranks) - len(quiet), "other rank")
    said = job.last_words.get(quiet[0])
    evidence = [as_evidence(said, f"the last line of rank {quiet[0]}")] if said else []
    outcome = job.by_rank.get(quiet[0])
    if outcome and outcome.exit:
        evidence.append(as_evidence(outcome.exit.origin, f"this is rank {quiet[0]}"))
    if outcome and outcome.fate is Fate.FINISHED:
        summary = f"{named(quiet)} had finished while {others} still waited"
    elif host:
        summary = f"all of {host} ({named(quiet)}) went silent, and {others} waited"
    else:
        summary = f"{named(quiet)} {'went silent' if heard else 'printed nothing here'}, and {others} waited"
    return Suspects(tuple(quiet), summary, tuple(evidence), LOOK_AT_THE_RANK, host=host)


def _outlived_a_victim(job: Job) -> set[int | None]:
    """The ranks that a launcher ended because a neighbour had lost a peer, so that they were not that peer."""

    def launcher(one: ProcessEnd) -> object:
        return one.exit and (one.exit.origin.log, one.exit.origin.task, one.who.host)

    bereaved = set(map(launcher, job.outcomes.having(Fate.ORPHANED))) - {None}
    return {one.who.rank for one in job.outcomes.having(Fate.ENDED) if launcher(one) in bereaved}


def _named_peer(job: Job, hosts: Hosts) -> Suspects | None:
    """Several hosts complain of one and the same other."""
    lost = [(one, found) for one in job.outcomes.having(*FOLLOWED) if (found := _PEER.search(one.origin.text))]
    peer, complaints = _common_peer([(one, hosts.name_of(found[1] or found[2] or found[3])) for one, found in lost])
    complaining = {one.who.host for one in complaints}
    if not peer or len(complaining) < 2:
        return None
    summary = f"{counted(len(complaining), 'host')} lost their link to {peer}, and to no other"
    step = f"Pass the logs and `dmesg -T` of {peer}, and check its ports with `ibstat`."
    evidence = (as_evidence(complaints[0].origin, repeats=len(complaints) - 1),)
    return Suspects(tuple(job.rank_map.ranks_on(peer)), summary, evidence, step, host=peer)


def _common_peer(peers: list[tuple[ProcessEnd, str | None]]) -> tuple[str | None, list[ProcessEnd]]:
    """Of processes with the peer that each lost: the host that all the others name, and those others."""
    peer = Counter(peer for _, peer in peers).most_common(1)[0][0] if peers else None
    outside = [(one, other) for one, other in peers if one.who.host != peer]
    of_others = {one.who.host for one, other in outside if other != peer}
    complaints = [one for one, _ in outside if one.who.host not in of_others]
    if not peer or not of_others:
        return peer, complaints
    # One host that cannot reach the others is the one that they know by its address.
    alone = len(of_others) == 1 and all(other != peer for one, other in outside if one.who.host in of_others)
    return of_others.pop() if alone and is_address(peer) else None, complaints


def _unheard(job: Job) -> Suspects | None:
    quiet = _quiet_ranks(job)
    if quiet is None or not job.outcomes.having(Fate.WAITED):
        return None
    if quiet:
        step = f"These logs hold no timeout of {named(quiet)}. Pass their logs, and their nodes' `dmesg -T`."
        return Suspects((), "", next=step)
    if job.rank_map.world is None:
        return None
    step = (
        "Every rank waited, so the logs name no culprit. Pass each node's `dmesg -T`. If those are clean, rerun with "
        "TORCH_NCCL_TRACE_BUFFER_SIZE=2000 and TORCH_NCCL_DUMP_ON_TIMEOUT=1, and pass the dumps."
    )
    return Suspects((), "", next=step)
