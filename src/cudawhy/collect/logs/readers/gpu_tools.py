"""The parts of nvidia-smi's and dcgmi's output whose meaning depends on their place in a table."""

import re
from collections.abc import Iterable, Iterator

from cudawhy.collect.logs.passage import Passage
from cudawhy.collect.logs.readers.pci import address_in, address_near
from cudawhy.model.facts import Setting, Signal, Topic

TRIGGERS = (
    "nvidia-smi ",
    "nvsmi log",
    "err!",
    " : unknown error",
    ">unknown error<",
    "uncorrectable",
    "| fail",
    "overall health",
    "(uuid: gpu-",
)
_BUS_ID = r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d"
_TABLE_ROW = (
    rf"(?<!\S)(?P<index>\d{{1,2}}) (?P<name>[A-Z][\w .()!-]{{1,40}}?) (?:On|Off|WDDM|TCC|MCDM|N/A|ERR!) "
    rf"(?P<bus>{_BUS_ID}) \S+ (?P<ecc>\S+)"
    # Its other lines, up to the rule below them or the next GPU.
    r"(?P<below>(?:\s(?:[\d.]+(?:[%CW]|MiB)|P\d+|N/A|/|ERR!|Unknown Error|Default|E\. Process|[A-Z][a-z]+ed)"
    r"(?!\S)){0,12})"
)
_FAN_AND_POWER = re.compile(r"\s(?P<fan>\S+)\s\S+\s\S+\s(?P<power>\S+\s/\s\S+)")
_FAILED_FIELD = (
    r"(?P<label>[A-Z][\w.-]*(?: [A-Za-z][\w.-]*){0,4}) : (?:ERR!|Unknown Error)|<(?P<tag>\w+)>(?:ERR!|Unknown Error)<"
)
_VITAL = (
    r"product.name|^name$|performance.state|pstate|current.temp|gpu_temp$|temperature\.gpu|^gpu(?:_util)?$"
    r"|utilization\.gpu|^(?:memory\.)?used$|compute.mode|uncorrect|^graphics|clocks\.(?:current\.)?(?:gr|sm)|^state$"
)
_VOLATILE = r"(?s)(?:ECC Errors\sVolatile|<volatile>)(.{0,900}?)(?:Aggregate|</volatile>|$)"
_UNCORRECTABLE = (
    r"(?s)(?:Uncorrectable[\w -]{0,12} : |_uncorrectable\w{0,10}>|Double Bit.{0,300}?Total : "
    r"|<double_bit>.{0,400}?<total>)([1-9]\d*)"
)
_FABRIC_FAILURE = (
    r"(?:Fabric\sState : Completed\sStatus : |<state>Completed</state>\s<status>)(?!(?:NVML_)?(?i:success)|N/A)\w"
    r"|Health\sSummary : Unhealthy|<summary>Unhealthy<"
)
_DCGM_FAILURE = r"(?m)^[A-Za-z][\w /]{2,30} Fail\b(?: - (?:All|GPUs?:))?|Overall Health:? Failure"


def read(passage: Passage) -> Iterator[Signal | Setting]:
    yield from _table(passage)
    yield from _failed_fields(passage)
    listed = list(passage.find("(uuid: gpu-", r"GPU (\d{1,2}): [^()]{2,60} \(UUID: GPU-"))
    if listed:
        yield Setting(passage.origin(listed[-1].start()), Topic.GPU_COUNT, str(len({row[1] for row in listed})))
    # Aggregate counts last for the card's life, so only the volatile ones say anything about now.
    for section in passage.find("volatile", _VOLATILE):
        if count := re.search(_UNCORRECTABLE, section[1]):
            offset = section.start(1) + count.start(1)
            yield Signal(passage.origin(offset), "ecc-count", gpu=address_near(passage, offset))
    for failure in passage.find("fabric", _FABRIC_FAILURE):
        yield Signal(passage.origin(failure.end() - 1), "fabric-failed", gpu=address_near(passage, failure.start()))
    if "diagnosticresult" in passage.packed or "overallhealth" in passage.packed:
        for failure in re.finditer(_DCGM_FAILURE, passage.text):
            yield Signal(passage.origin(failure.start()), "dcgm-failure")


def message_for_unread(fields: Iterable[str]) -> str | None:
    """What it means that nvidia-smi could not read these fields of one GPU.

    A working GPU may fail one sensor, or a field that its driver only half supports, such as Addressing Mode.
    """
    names = {"fan" if "fan" in name else "power" if "power" in name else name for name in map(str.lower, fields)}
    sensors = names & {"fan", "power"}
    if len(sensors) > 1 or len(names) > 2 or any(re.search(_VITAL, name) for name in names):
        return "smi-err"
    return "smi-sensor" if sensors else None


def _table(passage: Passage) -> Iterator[Signal | Setting]:
    rows = list(passage.find("mib /", _TABLE_ROW)) or list(passage.find("err!", _TABLE_ROW))
    for row in rows:
        origin, gpu = passage.origin(row.start()), address_in(row["bus"])
        if row["name"] not in ("ERR!", "Unknown Error"):
            yield Setting(origin, Topic.GPU, row["name"])
        if key := message_for_unread(_unread_in(row)):
            failed = re.search("ERR!|Unknown Error", row[0])
            yield Signal(passage.origin(row.start() + (failed.start() if failed else 0)), key, gpu=gpu)
        if re.fullmatch(r"[1-9]\d*", row["ecc"]):
            yield Signal(origin, "ecc-count", gpu=gpu)
    if rows and rows[0]["index"] == "0" and "processes:" in passage.packed:  # else the table may be cut short
        yield Setting(passage.origin(rows[-1].start()), Topic.GPU_COUNT, str(len({row["bus"] for row in rows})))
    for fragment in () if rows else passage.find("err!", r"ERR! ERR! ERR!"):
        yield Signal(passage.origin(fragment.start()), "smi-err")


def _unread_in(row: re.Match[str]) -> list[str]:
    whole, below = (text.replace("Unknown Error", "ERR!") for text in (row[0], row["below"]))
    sensors = found.groupdict() if (found := _FAN_AND_POWER.match(below)) else {}
    others = whole.count("ERR!") > sum(value.count("ERR!") for value in sensors.values())
    return [name for name, value in sensors.items() if "ERR!" in value] + ["state"] * others


def _failed_fields(passage: Passage) -> Iterator[Signal]:
    """In the report of `nvidia-smi -q`, as text or XML."""
    by_gpu: dict[str | None, list[re.Match[str]]] = {}
    for field in list(passage.find("unknown error", _FAILED_FIELD)) or passage.find("err!", _FAILED_FIELD):
        by_gpu.setdefault(address_near(passage, field.start()), []).append(field)
    for gpu, fields in by_gpu.items():
        names = [field["label"] or field["tag"] for field in fields]
        # With no heading above them, only nvidia-smi's own words show whose fields they are.
        of_a_gpu = gpu or re.search("(?i)performance.state|gpu.(current.)?temp|power.draw|fan.speed", " ".join(names))
        if of_a_gpu and (key := message_for_unread(names)):
            vital = (field for field, name in zip(fields, names, strict=True) if re.search(_VITAL, name.lower()))
            yield Signal(passage.origin(next(vital, fields[0]).start()), key, gpu=gpu)
