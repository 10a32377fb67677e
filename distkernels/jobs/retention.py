"""Deleting old jobs' records, and taking the names of erased sets out of the others."""

import os
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from distkernels.commands import COMMANDS
from distkernels.jobs.records import LOST_SECONDS, RESULT, JobRecord, JobRecords
from distkernels.locations import Location
from distkernels.progress import log

KEEP = 1000
_SLACK = 0.1
"""Records are read only once there are this many too many, so that most jobs pay for one listing alone."""
_TRIVIAL_SECONDS = 10
_NAMELESS = {"method", "classifier", "kernels", "features", "device", "set", "settings"}
"""Options whose text cannot name a set."""


def prune(records: JobRecords) -> None:
    """Keep `KEEP` jobs. Quick ones that ended well in the foreground go first, so a loop evicts only its own."""
    n_surplus = len(records.ids()) - KEEP
    if n_surplus > KEEP * _SLACK:
        ended = [record for record in _readable(records) if not record.is_active]
        recent = {record.job for record in ended[-int(KEEP * _SLACK) :]}
        for record in sorted(ended, key=lambda each: each.job in recent or not _is_trivial(each))[:n_surplus]:
            records.delete(record.job)


def scrub(records: JobRecords, path: Location) -> None:
    """Take whatever could name a set out of the records that concern a store or an index.

    A store's include those of its indexes. State, times, figures and settings that hold no free text stay.
    """
    found, paths = _readable(records), {_canonical(path)}
    paths |= {
        _canonical(Location(record.settings["index"]))
        for record in found
        if record.command == "fit" and _concerns(record, paths)
    }
    for record in found:
        if record.erased or not _concerns(record, paths):
            continue
        if record.is_active:
            log.warning(
                "Job %s has not ended, and its record may name sets; run this again then.", record.job
            )
        else:
            _erase(records, record)


def _erase(records: JobRecords, record: JobRecord) -> None:
    command = COMMANDS[record.command]
    records.delete(record.job, [f"{record.attempt}.json", *[RESULT] * (not command.result_names_sets)])
    safe = {*_NAMELESS, *command.stores}
    kept = {k: v for k, v in record.settings.items() if k in safe or not isinstance(v, str | list | dict)}
    omitted = [*record.omitted, *(name for name in record.settings if name not in kept)]
    error = record.error and f"{record.error_type}, whose message `gc` has erased."
    records.save(replace(record, settings=kept, omitted=omitted, error=error, erased=True))


def _readable(records: JobRecords) -> list[JobRecord]:
    """This user's records, oldest first. What a crash has left of one is removed, since nobody can tell its paths."""
    found, settled = [], datetime.now(UTC) - timedelta(seconds=LOST_SECONDS)
    for job, record in records.newest_first():
        if record:
            found.append(record)
        elif job < f"{settled:%Y%m%d-%H%M%S}":
            records.delete(job)
    return found[::-1]


def _is_trivial(record: JobRecord) -> bool:
    return record.state == "done" and not record.detached and record.seconds < _TRIVIAL_SECONDS


def _concerns(record: JobRecord, paths: set[str]) -> bool:
    return not paths.isdisjoint(map(_canonical, record.locations))


def _canonical(location: Location) -> str:
    return os.path.realpath(location.url) if location.is_local else location.url
