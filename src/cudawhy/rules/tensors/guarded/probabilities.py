"""Reads the pattern in refused probabilities."""

from cudawhy.model.observations import Refusal
from cudawhy.model.steps import ChangeCode, Inspect, Step
from cudawhy.rules.tensors.guarded.findings import FIND_THE_NAN, Reading, range_now, with_change


def read_sampling(refusal: Refusal) -> Reading:
    if refusal.kind == "zero-row":
        return with_change("", "A mask or filter has removed every choice. Keep at least one in each row.")
    if refusal.nans or refusal.value == "inf":
        advice = "softmax gives NaN if the temperature is 0, or if a row is masked whole. Rule those out."
        fix: list[Step] = [Inspect(advice), FIND_THE_NAN]
        if refusal.operands[0].dtype == "float16":
            fix.insert(0, ChangeCode("float16 ends at 65,504, and has probably overflowed. Use bfloat16 or float32."))
        return Reading(f"{refusal.nans:,} of the values are NaN" if refusal.nans else "a value is infinite", fix)
    least, most = refusal.span or (-1, 2)
    if refusal.value != "-inf" and least > -1e-3 and (most < 1 + 1e-3 or refusal.kind != "chance"):
        clamp = "x = x.clamp(0, 1)" if refusal.kind == "chance" else "x = x.clamp(min=0)"
        return with_change(f"{range_now(refusal, 'values')}: a rounding error", "Clamp them.", clamp)
    repair = {"weight": "x.softmax(-1)", "chance": "x.sigmoid()", "rate": "x.exp()"}[refusal.kind]
    span = range_now(refusal, "finite values") or "none is finite"
    return with_change(f"{span}: they seem to be logits", "Convert them first.", f"x = {repair}")
