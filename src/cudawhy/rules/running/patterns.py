"""What the readings of refused values share."""

from typing import NamedTuple

from cudawhy.model.observations import Refusal
from cudawhy.model.steps import Step
from cudawhy.rules.running.wording import shown, sizes

NO_LABEL = (-100, -1, 255, 65535)
RESIZE = "model.resize_token_embeddings(len(tokenizer))"
FIND_THE_NAN = Step(
    "The NaN was made earlier. Find the first layer that gives one, then look there for float16 overflow, a "
    "division by zero, NaN in the data, or too high a learning rate:",
    "for name, m in model.named_modules(): m.register_forward_hook(lambda m, i, o, name=name: "
    "print(name) if torch.is_tensor(o) and o.isnan().any() else None)",
)


class Reading(NamedTuple):
    pattern: str
    fix: list[Step]


def share(refusal: Refusal, things: str) -> str:
    place = refusal.position
    at = f", first at position {place[0] if len(place) == 1 else sizes(place)}" if place else ""
    return f"({refusal.count:,} of {refusal.total:,} {things}{at})"


def outside(refusal: Refusal, thing: str, things: str) -> str:
    low, high = int(refusal.low), int(refusal.high)
    if high < low:
        where = "points into nothing: the size is 0"
    else:
        where = "is negative" if high > 2**62 else f"is outside {low}..{high}"
    return f"{thing} {shown(refusal.value)} {where} {share(refusal, things)}"


def first_shape(refusal: Refusal) -> str:
    return sizes(refusal.operands[0].shape)


def range_so_far(refusal: Refusal, things: str) -> str:
    if refusal.seen[0] == refusal.seen[1]:
        return f"all {things} seen so far are {shown(refusal.seen[0])}"
    return f"{things} seen so far run from {shown(refusal.seen[0])} to {shown(refusal.seen[1])}"


def range_now(refusal: Refusal, things: str) -> str:
    return f"{things} run from {shown(refusal.span[0])} to {shown(refusal.span[1])}" if refusal.span else ""
