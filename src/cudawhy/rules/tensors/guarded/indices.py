"""Reads the pattern in refused ids and indices."""

import re

from cudawhy.model.observations import Refusal
from cudawhy.model.steps import ChangeCode, Inspect, Step
from cudawhy.rules.tensors.guarded.findings import NO_LABEL, RESIZE, Reading, range_so_far, with_change

_FEW_WORDS, _MANY_WORDS = 30, 1000
_WORD_TABLE = re.compile(r"(?i)word|tok|wte|vocab|shared")
_POSITION_TABLE = re.compile(r"(?i)(?:^|[._])(?:pos|position\w*|wpe|pe)(?:$|[._])|pos_?emb")


def read_id(refusal: Refusal) -> Reading:
    rows, value, run = int(refusal.high) + 1, int(refusal.value), range_so_far(refusal, "ids")
    name = refusal.module.name if refusal.module else "the table"
    least, most = int(refusal.seen[0]), int(refusal.seen[1])
    if value < 0:
        if value == -100:
            advice = "-100 marks labels for the loss to ignore, and must not get into the input. Copy the ids first."
            return with_change(f"{run}: these seem to be labels", advice, "labels = input_ids.clone()")
        advice = "An embedding takes no negative id. Pad, and mark unknown words, with an id that has a row."
        return with_change(run, advice)
    ids = refusal.operand("indices")
    one_at_a_time = bool(ids and ids.shape[-1:] == (1,))  # as in generation
    if _POSITION_TABLE.search(name) and (refusal.counts_up or one_at_a_time or "position" in name):
        return read_positions(refusal)
    if "token_type" in name:
        return with_change(run, f"This model knows {rows} token type(s). Leave token_type_ids out, or lower them.")
    if reading := _read_token(refusal, name, rows):
        return reading
    grow = ChangeCode(f"Give {name} one row more than the largest id in the whole data set: at least {most + 1}.")
    resize = ChangeCode("If you added tokens (a pad token too), grow the table.", RESIZE)
    just_past = f"{run}: just past the table, as when a token is added without resizing"
    if _WORD_TABLE.search(name) and most < rows * 1.2 and rows >= _FEW_WORDS:
        return Reading(just_past, [resize, grow])
    if least == 1 and most == rows:
        subtract = ChangeCode("If they are numbered from 1, subtract 1.", "ids = ids - 1")
        return Reading(f"{run}: they seem to start at 1", [subtract, grow, *[resize] * (rows >= _MANY_WORDS)])
    if refusal.counts_up and least <= 2:
        pattern, fix = read_positions(refusal, "seem to be")
        return Reading(pattern, [*fix, grow])
    if rows >= _MANY_WORDS and most < rows + _MANY_WORDS:
        return Reading(just_past, [resize, grow])
    return Reading(run, [grow, ChangeCode("If the ids have gaps, as user or item ids do, number them from 0 first.")])


def _read_token(refusal: Refusal, name: str, rows: int) -> Reading | None:
    """A tokenizer that is in sight may have nothing to do with this table."""
    if not (refusal.token and refusal.vocabulary):
        return None
    pattern = f"id {refusal.value} is the token {refusal.token!r}: the tokenizer has {refusal.vocabulary} tokens"
    of_words = _WORD_TABLE.search(name)
    if refusal.vocabulary <= rows * 1.2 + (64 if of_words else 0):
        pattern += ", so some were added without resizing the model"
        return with_change(pattern, "Grow the table after adding tokens.", RESIZE)
    if not of_words and rows < _MANY_WORDS:
        return None
    advice = "Load the tokenizer that belongs to this model. If you build the model, size it by the tokenizer."
    return with_change(f"{pattern}, far more than the table's {rows} rows", advice, "vocab_size = len(tokenizer)")


def are_positions(refusal: Refusal) -> bool:
    """Models also use them to index buffers that are as long as their position table."""
    tables = refusal.module.tables if refusal.module and refusal.kind == "index" else {}
    as_long = any(_POSITION_TABLE.search(name) and rows == int(refusal.high) + 1 for name, rows in tables.items())
    return as_long and int(refusal.seen[0]) >= 0 and refusal.counts_up


def read_positions(refusal: Refusal, verb: str = "are") -> Reading:
    rows, needed, ids = int(refusal.high) + 1, int(refusal.seen[1]) + 1, refusal.operand(refusal.culprit)
    length = ids.shape[-1] if ids and ids.shape else 1
    skipped = needed - length if 0 < needed - length <= 2 else 0  # some models count from past the padding id
    fits = rows - skipped
    pattern = f"these {verb} positions: a sequence of {needed - skipped} is past the {fits} that fit"
    return Reading(pattern, shorten(fits))


def shorten(fits: int) -> list[Step]:
    advice = f"Cut sequences to {fits}, with whatever is generated counted in, or use a model made for longer ones."
    return [ChangeCode(advice, f"tokenizer(text, truncation=True, max_length={fits})")]


def read_index(refusal: Refusal) -> Reading:
    size, run = int(refusal.high) + 1, range_so_far(refusal, "indices")
    least, most, shape = int(refusal.seen[0]), int(refusal.seen[1]), refusal.operands[0].shape
    if size == 0:
        return Reading(run, [Inspect("Find what left the tensor empty, such as a filter, and skip that case.")])
    if len(refusal.distinct) == 1 and (mark := refusal.distinct[0]) in NO_LABEL and mark != size:
        advice = f"Replace {mark} by a valid index, and drop those results afterwards."
        command = f"keep = index != {mark}; index = index.masked_fill(~keep, 0)"
        return with_change(f"{mark} is the only bad value: it seems to mark padding", advice, command)
    if least == 1 and most == size:
        return with_change(f"{run}: they seem to start at 1", "Subtract 1 from them.", "index = index - 1")
    if refusal.low == 0 and -size <= least < 0 and most < size:
        advice = "If they count from the end, wrap them yourself."
        return with_change(f"{run}: {refusal.operator} takes no negative index", advice, f"index = index % {size}")
    if refusal.counts_up and least == 0:
        advice = f"Make both from the same length, or cut the sequence to {size}."
        return with_change(f"{run} in order: they count {most + 1} things, and the tensor has {size}", advice)
    needed = max(most + 1, -least)
    follow = Inspect(f"Follow the index back to where it is made. It needs a size of at least {needed} here.")
    if refusal.dim is not None and most + 1 in shape:
        advice = f"They would just fit dimension {shape.index(most + 1)}: see whether that is the one you mean."
        return Reading(run, [Inspect(advice), follow])
    return Reading(run, [follow])


def read_mask(refusal: Refusal) -> Reading:
    tokens = "With image tokens, the prompt has more than the images fill."
    return with_change("", f"Give one value for each true entry of the mask. {tokens}")


def read_offset(refusal: Refusal) -> Reading:
    command = "offsets = torch.tensor([0, *lengths[:-1]]).cumsum(0)"
    return with_change("", "Offsets are where each bag starts, not the bags' lengths.", command)
