"""Dumps of PyTorch's flight recorder, as pickle or JSON. The fields are those of c10d's FlightRecorder.hpp."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

import msgspec

from cudawhy.collect.logs.plain_pickle import plain_data
from cudawhy.model.facts import Frame
from cudawhy.model.recording import Call, Group, Recording

_RANK = re.compile(r"(\d{1,7})\D*$", re.ASCII)
_ENDS = re.compile(r" (\d{1,7}) ?(->|<-) ?(\d{1,7})", re.ASCII)
_PENDING_KEPT = 64
_MAX_FRAMES = 40


class _Frame(msgspec.Struct, gc=False):
    name: str = ""
    filename: str = ""
    line: int = 0


class _Entry(msgspec.Struct, gc=False):
    pg_id: int = 0
    process_group: tuple[str, str] | str = ""
    collective_seq_id: int | None = None
    seq_id: int = 0  # its name before sends and receives were counted apart
    p2p_seq_id: int = 0
    is_p2p: bool = False
    profiling_name: str = ""
    input_sizes: list[list[int]] = []
    input_dtypes: list[str] = []
    state: str = "scheduled"
    retired: bool = False
    frames: list[_Frame] = []

    @property
    def group(self) -> str:
        named = self.process_group
        return named[0] if isinstance(named, tuple) else named or str(self.pg_id)

    @property
    def sequence(self) -> int:
        if self.is_p2p:
            return self.p2p_seq_id
        return self.seq_id if self.collective_seq_id is None else self.collective_seq_id


class _Config(msgspec.Struct, gc=False):
    desc: str = ""
    ranks: str | list[int] = ""


class _Status(msgspec.Struct, gc=False):
    last_enqueued_collective: int = -1
    last_completed_collective: int = -1


class _Dump(msgspec.Struct, gc=False):
    entries: list[_Entry] = []
    pg_config: dict[str, _Config] = {}
    pg_status: dict[str, _Status] = {}


def read_recording(name: str, data: bytes) -> Recording:
    """Raises `ValueError`, with the reason."""
    *folders, file = re.split(r"[\\/]", re.sub(r"\.bz2$", "", name))
    if not (rank := _RANK.search(file) or _RANK.search("".join(folders[-1:]))):
        raise ValueError("a dump does not hold its own rank, so its name must end in it, as in trace_17")
    try:  # JSON has its counters as strings, hence not strict
        if data.startswith(b"\x80"):
            dump = msgspec.convert(plain_data(data), _Dump, strict=False)
        else:
            dump = msgspec.json.decode(data, type=_Dump, strict=False)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ValueError(f"it is cut short or damaged ({error})") from None
    dump.entries = _with_batches_resolved(dump.entries, dump.pg_status)
    waiting = [entry for entry in dump.entries if _is_pending(entry, dump.pg_status)]
    unsure = next((_call(entry) for entry in dump.entries[-1:] if entry.profiling_name.startswith("gloo:")), None)
    return Recording(name, int(rank[1]), _groups(dump, waiting), tuple(map(_call, waiting[:_PENDING_KEPT])), unsure)


def _with_batches_resolved(entries: list[_Entry], statuses: Mapping[str, _Status]) -> list[_Entry]:
    """A batch's calls stay "scheduled". The entry that closes it has their state (`report-batched-p2p`)."""
    batches: dict[object, list[_Entry]] = {}
    for entry in entries:
        if entry.profiling_name.startswith("nccl:"):
            batches.setdefault((entry.group, entry.collective_seq_id, entry.seq_id, entry.p2p_seq_id), []).append(entry)
    closing = set()
    for *calls, last in batches.values():
        if calls and last.profiling_name.endswith("coalesced"):
            closing.add(id(last))
            for call in calls:
                call.state, call.retired = last.state, last.retired
        elif last.is_p2p and (calls or any(frame.name == "batch_isend_irecv" for frame in last.frames[:3])):
            # A dump of the active calls alone lacks the closing entry of a batch that has finished.
            status = statuses.get(str(last.pg_id))
            for call in (*calls, last) if status and last.sequence <= status.last_completed_collective else ():
                call.state = "completed"
    return [entry for entry in entries if id(entry) not in closing]


def _is_pending(entry: _Entry, statuses: Mapping[str, _Status]) -> bool:
    """NCCL may have retired a call that timed out, so its counter decides.

    gloo never marks an entry completed, and its counter can step back: each of its threads sets it after a call.
    """
    if entry.state == "completed" or (entry.retired and entry.profiling_name.startswith("gloo:")):
        return False
    status = statuses.get(str(entry.pg_id))
    past_the_last = status is not None and entry.sequence > status.last_completed_collective
    return not entry.retired or (past_the_last and not entry.is_p2p)


def _call(entry: _Entry) -> Call:
    name = entry.profiling_name.partition(":")[2] or entry.profiling_name
    ends = None
    if pair := _ENDS.search(name):
        ends = (int(pair[1]), int(pair[3])) if pair[2] == "->" else (int(pair[3]), int(pair[1]))
    elif entry.is_p2p:  # the mark that closes a batch of them
        ends = (-1, -1)
    shapes = " ".join([*map(str, entry.input_sizes[:4]), *dict.fromkeys(entry.input_dtypes[:4])])
    frames = tuple(Frame(frame.filename, frame.line, frame.name, "") for frame in entry.frames[:_MAX_FRAMES])
    return Call(entry.group, entry.sequence, name.partition(" ")[0].strip("_")[:60], shapes[:200], ends, frames[::-1])


def _groups(dump: _Dump, waiting: list[_Entry]) -> dict[str, Group]:
    ids = {entry.group: str(entry.pg_id) for entry in dump.entries}
    configs = dict(dump.pg_config)
    if "" in configs:  # gloo files each group under no name, so only a lone one is known
        nameless = configs.pop("")
        configs |= dict.fromkeys(list(ids) or ["0"], nameless) if len(ids) <= 1 else {}
    ids = _ids_by_order(configs, dump.pg_status, ids) | ids
    described = {e.group: e.process_group[1] for e in dump.entries if isinstance(e.process_group, tuple)}
    last = {entry.group: entry.sequence for entry in dump.entries if not entry.is_p2p}
    oldest = {entry.group: entry.sequence for entry in reversed(waiting) if not entry.is_p2p}
    # The counters of such a group may be those of its sends and receives.
    paired = {entry.group for entry in dump.entries if entry.is_p2p}
    groups = {}
    for name in {**configs, **ids}:
        config, status = configs.get(name, _Config()), dump.pg_status.get(ids.get(name, ""))
        counted = max(status.last_enqueued_collective, 0) if status and name not in paired else None
        enqueued = last.get(name, counted)
        completed = oldest[name] - 1 if name in oldest else enqueued
        ranks = _ranks(str(config.ranks))
        groups[name] = Group((described.get(name) or config.desc)[:80], ranks, enqueued, completed)
    return groups


def _ids_by_order(
    configs: Mapping[str, _Config], statuses: Mapping[str, _Status], known: Mapping[str, str]
) -> dict[str, str]:
    """Counters are filed under the process's own number for a group. Names and numbers both count upwards."""
    if len(configs) != len(statuses) or not all(re.fullmatch("[0-9]{1,9}", key) for key in (*configs, *statuses)):
        return {}
    ids = dict(zip(sorted(configs, key=int), sorted(statuses, key=int), strict=True))
    return ids if all(ids.get(name, number) == number for name, number in known.items()) else {}


@lru_cache(maxsize=64)
def _ranks(listed: str) -> Sequence[int]:
    """Thousands of dumps each list the whole job, which as a range takes no room."""
    ranks = tuple(sorted(map(int, re.findall("[0-9]{1,7}", listed))))
    in_a_row = range(ranks[0], ranks[0] + len(ranks)) if ranks else range(0)
    return in_a_row if ranks == tuple(in_a_row) else ranks
