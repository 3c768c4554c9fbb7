"""Where runs start, make progress and end."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, islice, takewhile

from cudawhy.collect.logs.lines import Line
from cudawhy.collect.logs.passage import Passage
from cudawhy.model.clock import DAY, HOUR, stamp_in
from cudawhy.model.facts import Event, Milestone

# Lower-case words that mean an event wherever they stand.
_PHRASES = {
    Event.LAUNCH: (
        "setting omp_num_threads environment variable",
        "tracking run with wandb",
        "nohup: ignoring input",
        "- info - environment info:",
        "command line args: namespace(",
        "main] cmd = ",
        "values were not passed to",
        "will restart worker group",
        "***** running training",
        "gpu available: true (cuda), used",
        "initializing a v1 llm engine",
    ),
    Event.FINISH: (
        "train_runtime",
        "training complete",
        "training finished",
        "finished training",
        "epochs completed in",
        "avg bus bandwidth",
        "exits successfully",
        "worker group successfully finished",
    ),
    Event.SERVING: ("application startup complete", "running on local url", "to see the gui go to"),
    Event.LAUNCHER_EXIT: ("root cause (first observed failure)", "exits with return code"),
    Event.STOPPED: ("due to time limit", "due to preemption", "term_runlimit", "job killed: walltime"),
    Event.BOOT: ("-- boot ", "-- reboot --", "command line: boot_image"),
}
# The event, the words that a passage must hold, and the pattern.
MARKS = (
    *((event, phrase, "(?i)" + re.escape(phrase)) for event, phrases in _PHRASES.items() for phrase in phrases),
    (Event.FINISH, "stopped:", r"Trainer\.fit` stopped:"),
    (Event.STOPPED, "cancelled at ", r"CANCELLED AT \d"),
    (Event.BOOT, "linux version", r"(?m)^Linux version \d"),
)
TRIGGERS = (*chain(*_PHRASES.values()), "cancelled at ", "] linux version", "kernel: linux version")

_PROMPT = (
    r"(?m)^(?:[^\n$#>]{0,120}[$#>] ?|\+ )(?:\w+=\S+ )*(?:python[\d.]*|torchrun|deepspeed"
    r"|accelerate launch) [^\n]{0,200}?\w\.py\b"
)
_PROGRESS = (
    r"\d ?(?:it/s|s/it)|\"POST \S+ HTTP/1\.1\" 200|\bloss['\"]?(?:[:=] ?| )\d|\b(?:epoch|step"
    r"|iter(?:ation)?)[:= \[]{1,3}\d"
)
_LAST_PROGRESS = re.compile(rf'(?i).*(?=[\d"lesi])({_PROGRESS})')
_PROGRESS_WORDS = ("it/s", "s/it", "loss", "epoch", "step", "iter", "http/1.1")
_PROGRESS_REACH = 24 << 10
_PROGRESS_KEPT = 12
_OPENING_LINES = 4
_MAX_RANKS_OPENING = 8
_LINES_AFTER_A_CRASH, _CRASHES_LOOKED_AT = 16, 64
_LINES_BEFORE_A_CRASH = 200
_NO_OPENING = f"(?i){_PROGRESS}|error|assertion|nccl"
_OF_A_TRACEBACK = r'Traceback|File "|\.py\b.* in '


def read(passage: Passage) -> Iterator[Milestone]:
    for event, matches in passage.find_each(MARKS):
        for match in matches:
            if event is not Event.FINISH or not passage.line_at(match.start())[0].text.startswith("wandb: "):
                yield Milestone(passage.origin(match.start()), event)
    for match in passage.find_lines(".py", _PROMPT):
        if "collect_env" not in match[0]:
            yield Milestone(passage.origin(match.start()), Event.LAUNCH)
    yield from reversed(list(islice(_progress_from_the_end(passage), _PROGRESS_KEPT)))


def _progress_from_the_end(passage: Passage) -> Iterator[Milestone]:
    """One for each line. Only the last few matter: they show whether the job went on after a message."""
    reach = max(len(passage.text) - _PROGRESS_REACH, 0)
    for line, start in reversed(list(passage.lines_with(*_PROGRESS_WORDS, start=reach))):
        if line.text.startswith("wandb: "):  # its summary of the run is printed after a crash too
            continue
        if found := _LAST_PROGRESS.match(passage.text, max(start, reach), start + len(line.text)):
            yield Milestone(passage.origin(found.start(1)), Event.PROGRESS)


class Opening:
    """The first lines of a log. Where they, or a much later time, follow a traceback, another run was appended."""

    def __init__(self, first: Passage) -> None:
        self._lines = [line for line, _ in first.lines_from(0, 200)]

    @cached_property
    def _shapes(self) -> set[str]:
        shapes = [_shape(line.text) for line in self._lines]
        opening = takewhile(lambda shape: not re.search(_OF_A_TRACEBACK, shape), shapes[:_OPENING_LINES])
        rare = (shape for shape in opening if len(shape) >= 20 and shapes.count(shape) <= _MAX_RANKS_OPENING)
        return {shape for shape in rare if not re.search(_NO_OPENING, shape)}

    def again(self, passage: Passage, tracebacks: Sequence[int]) -> Iterator[Milestone]:
        for offset in tracebacks[-_CRASHES_LOOKED_AT:]:
            for line, start in passage.lines_from(offset, _LINES_AFTER_A_CRASH):
                if start > offset and (_shape(line.text) in self._shapes or _comes_much_later(passage, line, offset)):
                    yield Milestone(passage.origin(start), Event.LAUNCH)
                    break


def _comes_much_later(passage: Passage, line: Line, crash: int) -> bool:
    """Than the last time before a crash. The ranks that outlive it wait less long, and then speak of errors."""
    if ":" not in line.shown or not (now := stamp_in(line.shown)) or re.search(r"(?i)error|nccl|signal", line.shown):
        return False
    then = next(filter(None, (stamp_in(one.shown) for one in passage.lines_up_to(crash, _LINES_BEFORE_A_CRASH))), None)
    later = now.since(then) if then else 0
    return later > DAY or (later > HOUR and (later + 60) % HOUR > 120)  # two clocks may be in different time zones


def _shape(text: str) -> str:
    return re.sub(r"\d+", "0", text[:200])
