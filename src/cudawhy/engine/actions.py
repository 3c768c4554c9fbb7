"""A finding's action: retry, reset, reboot, replace, or fix something."""

from dataclasses import replace

from cudawhy.engine.registry import CAUSES, MESSAGES, layer_of
from cudawhy.model.diagnosis import Action, Cause, Confidence, Finding
from cudawhy.model.steps import ResetGpu

_BY_LAYER = {"program": Action.FIX_CODE, "install": Action.FIX_INSTALL, "node": Action.REBOOT}


def with_action(finding: Finding) -> Finding:
    """A rule that knows better sets the action itself, and that stays."""
    return finding if finding.action else replace(finding, action=_action_for(finding))


def is_contained(finding: Finding) -> bool:
    """A memory error that ended one job, and left the GPU fit for the next."""
    return finding.cause is Cause.GPU_MEMORY_FAILURE and finding.action is Action.RETRY


def _action_for(finding: Finding) -> Action:
    if finding.confidence is Confidence.POSSIBLE:
        return Action.INVESTIGATE
    return CAUSES[finding.cause].action or _BY_LAYER.get(layer_of(finding.cause), Action.INVESTIGATE)


def is_for_the_whole_node(finding: Finding) -> bool:
    """Any request but a reset shows on every GPU of the node, though one alone is broken."""
    return finding.cause is Cause.GPU_NEEDS_RESET and finding.action in (Action.REBOOT, Action.RETRY, Action.FIX_SETUP)


def with_a_reboot(finding: Finding) -> Finding:
    others = (step for step in finding.fix if not isinstance(step, ResetGpu))
    return replace(finding, action=Action.REBOOT, fix=(*MESSAGES["needs-reboot"].fix, *others))
