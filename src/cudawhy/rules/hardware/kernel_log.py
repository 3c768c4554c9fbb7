"""Which lines of the kernel log still bear on the machine as it is now."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from cudawhy.engine.actions import is_contained
from cudawhy.engine.context import Context
from cudawhy.engine.machine_view import MachineView
from cudawhy.engine.ranking import at_most_likely
from cudawhy.engine.registry import Stage, Trait, has_trait, layer_of, rule
from cudawhy.model.diagnosis import Action, Cause, Confidence, Finding
from cudawhy.model.facts import Signal, Xid
from cudawhy.model.results import Doubt, Found, Note, Result
from cudawhy.rules.hardware.xids import meaning_of, read_xids
from cudawhy.tables.codes import xid_name

_RECENT = 24 * 3600
_MAX_NOTES = 3
_IF_RESET = "The GPU answers now. If it has been reset since, this is history; if not, test it with `dcgmi diag -r 3`."


def xids_unread(view: MachineView) -> bool:
    log, has_a_driver = view.machine.kernel_log, view.kernel.version or (view.usable and not view.host.wsl)
    return bool(log and not log.source and (has_a_driver or view.machine.node))


def _is_unjudged(xid: Xid) -> bool:
    code = meaning_of(xid)
    return code is None or code.action is Action.INVESTIGATE


class _Now:
    """How each GPU is now, by what the GPUs and the driver show by themselves."""

    def __init__(self, view: MachineView, found: Sequence[Finding]) -> None:
        faults = (
            one for one in found if layer_of(one.cause) == "node" and not has_trait(one.cause, Trait.GPU_IS_HEALTHY)
        )
        self.ailing = {fault.gpu for fault in faults}
        self.fine = {gpu.address for gpu in (*view.managed, *view.usable) if not gpu.status}
        self._sees_none = not view.usable

    def shows_a_fault(self, gpu: str | None) -> bool:
        return gpu in self.ailing or (None in self.ailing and (gpu not in self.fine or self._sees_none))


@rule(Stage.KERNEL_LOG)
def kernel_log(view: MachineView, found: Found) -> Iterator[Result]:
    node, now = view.machine.node, _Now(view, found)
    if xids_unread(view) and node and node.scheduler == "kubernetes":
        yield Note("Not checked: Xids, as a pod may read the kernel log only with --kernel-log.")
    elif xids_unread(view):
        where = "on the host" if view.host.container or not view.kernel.version else "as root"
        yield Note(f"Not checked: Xids, as the kernel log cannot be read here. Run `dmesg | cudawhy` {where}.")
    yield from _xids(view, now)
    # Other lines, such as a failed start at boot, count only where something is still amiss.
    causes = {finding.cause for finding in found}
    if now.ailing or causes & {Cause.DRIVER_MISSING, Cause.DRIVER_LIBRARY_MISMATCH}:
        yield from _other_lines(view, now, causes)


def _xids(view: MachineView, now: _Now) -> Iterator[Result]:
    xids = [(fact, age) for fact, age in view.printed.kernel if isinstance(fact, Xid)]
    current = [xid for xid, age in xids if now.shows_a_fault(xid.gpu) or (age or 0) <= _RECENT]
    report = read_xids(Context(current, checked=True))
    switches = {xid.gpu for xid in current if xid.kind == "sxid"}
    yield from (_as_it_is_now(finding, view, now, finding.gpu in switches) for finding in report.faults)
    past = read_xids(Context([xid for xid, _ in xids if xid not in current])).faults
    notes = [f"Over a day ago, on GPU {one.gpu}: {one.summary}. It shows no fault now." for one in past]
    notes += [f"In the last day, on GPU {one.gpu}: {one.summary}. {one.next}" for one in report.suspicions]
    notes += [f"The kernel log has `{one.text[:120]}`. {one.remark}" for one in report.unexplained]
    yield from map(Note, notes[:_MAX_NOTES])
    for xid in [xid for xid in current if xid.gpu in now.fine and _is_unjudged(xid)][:1]:
        yield Doubt(f"GPU {xid.gpu} logged {xid_name(xid.kind, xid.code)}, and cudawhy cannot tell how grave that is")


def _as_it_is_now(finding: Finding, view: MachineView, now: _Now, of_a_switch: bool) -> Result:
    if is_contained(finding):
        return finding
    if now.shows_a_fault(finding.gpu):
        # The log is the host's, and nothing may tell which of its GPUs were given to this process.
        perhaps_anothers = view.fenced and not 0 < len(view.on_bus) <= view.advertised
        return at_most_likely(finding) if perhaps_anothers and finding.gpu not in now.ailing else finding
    if finding.gpu in now.fine:
        return replace(finding, confidence=Confidence.LIKELY, next=_IF_RESET)
    if view.fenced and not of_a_switch:
        return Note(f"Another GPU of this host, {finding.gpu}, has failed: {finding.summary}.")
    return finding


def _other_lines(view: MachineView, now: _Now, causes: set[Cause]) -> Iterator[Finding]:
    signals = (fact for fact, _ in view.printed.kernel if isinstance(fact, Signal))
    lines = [line for line in signals if line.gpu is None or now.shows_a_fault(line.gpu)]
    for finding in view.read(lines).findings if lines else ():
        of_the_node = layer_of(finding.cause) == "node" and finding.confidence is not Confidence.POSSIBLE
        if finding.cause in causes or (now.ailing and of_the_node):
            yield finding
