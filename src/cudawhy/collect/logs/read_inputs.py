"""Reads all the inputs: a few one after another, and a crowd of files side by side."""

import copyreg
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import get_args

from cudawhy.collect.logs.collector import Collector, prepare_for_a_crowd
from cudawhy.collect.logs.documents import Document, Input, documents_of
from cudawhy.collect.logs.folders import File
from cudawhy.collect.logs.stream import MAX_MEMBERS, Reading
from cudawhy.model.facts import Fact, Frame, Origin

_CROWD_FILES, _CROWD_BYTES = 64, 2 << 20
_LARGE_SHARE = 8
_BATCH = 16
_QUOTING = "shows an error, but is a document or a script. Name it to have it read as a log"
_LOGS_PER_FILE = MAX_MEMBERS + 1


def gathered(inputs: Iterable[Input], reading: Reading) -> Collector:
    collector = Collector()
    for one in inputs:
        if isinstance(one, Document):
            collector.add(one)
        elif len(one) > _CROWD_FILES and (total := sum(file.size for file in one)) > _CROWD_BYTES:
            # A log that dwarfs the rest is most likely the whole job's. It gets all the threads, and full context.
            large = total // _LARGE_SHARE
            _add_crowd([file for file in one if file.size <= large], collector, reading)
            _add_files([file for file in one if file.size > large], collector, reading)
        else:
            _add_files(one, collector, reading)
    for name, holds_an_error in collector.documents.items():
        if holds_an_error:
            reading.leave_unread(name, _QUOTING)
        else:
            reading.skipped.append(name)
    if collector.folded:
        reading.notes.append(
            f"{collector.folded} repeats some lines very often. All of it was searched, "
            "but counts of repeats and lists of ranks are lower bounds."
        )
    return collector


def _add_files(files: Sequence[File], collector: Collector, reading: Reading) -> None:
    for file in files:
        if not reading.stops_at(file.path):
            for document in documents_of(file, reading):
                collector.add(document)


def _add_crowd(files: Sequence[File], collector: Collector, reading: Reading) -> None:
    from cudawhy.collect.logs.workers import in_processes

    def read(start: int) -> tuple[Collector, Reading]:
        part = Collector(first_log + start * _LOGS_PER_FILE, in_a_crowd=True)
        own = Reading(interrupted=reading.interrupted)
        _add_files(files[start : start + _BATCH], part, own)
        return part, own.detached()

    prepare_for_a_crowd()
    for kind in (Origin, Frame, *get_args(Fact)):  # a frozen dataclass's own pickling is slow
        copyreg.pickle(kind, lambda one: (type(one), attrgetter(*one.__slots__)(one)))
    first_log, starts = collector.reserve(len(files) * _LOGS_PER_FILE), range(0, len(files), _BATCH)
    for start, (part, own) in zip(starts, in_processes(read, starts), strict=True):
        collector.absorb(part)
        reading.absorb(own)
        batch = files[start : start + _BATCH]
        reading.on_progress(batch[-1].path, sum(file.size for file in batch))
        if reading.interrupted():
            _add_files(files[start + _BATCH :], collector, reading)  # which only names them
            break
