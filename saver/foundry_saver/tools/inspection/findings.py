"""Findings say what is wrong with a thread. Every item is read once, and nothing is written."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from foundry_emulator import duration

from ...errors import DamagedThreadError
from ...format import delta, tasks
from ...format.entries import CheckpointRef, Entry, Kind
from ...format.errors import MissingHistoryError, MissingPartError, SealedError
from ...format.records import CheckpointRecord, Record, RollupRecord, SegmentRecord, WriteRecord
from ...format.rollups import Rollup
from ...progress import Progress
from ...threads import (
    NEVER_EXPIRES,
    DeltaReader,
    Listing,
    Needs,
    fetch_listed,
    needs_of,
    newest,
    require_subgraphs,
)
from .catalog import Catalog
from .contents import Contents, for_each, read_record, require_known_format
from .summaries import summary_of
from .tasks import NO_STATE
from .text import cause

Severity = Literal["damage", "unchecked", "warning"]

NEAR_EXPIRY = 0.1  # An item is near expiry with this share of the TTL left.
UNREADABLE = ("missing_part", "unreadable_item")  # These kinds mean that an item cannot be read.


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong with a thread, or that could not be checked."""

    severity: Severity
    kind: str
    detail: str
    ns: str | None = None
    checkpoint_id: str | None = None
    stops_a_run: bool = False

    @property
    def effect(self) -> str:
        """A sentence that tells fatal damage from damage to the past."""
        if self.severity != "damage":
            return ""
        if self.kind == "database_file":
            return "A run that meets it fails."
        return "A run fails because of this." if self.stops_a_run else "This does not stop a run."


async def findings_of(
    listing: Listing, progress: Progress, *, now: float, clock: str = "this machine's clock"
) -> list[Finding]:
    """Examine the items of a listing. `now` is the time by which expiry is judged, and `clock` says whose."""
    require_known_format(listing)
    operations = sorted({marker.unfinished for marker in listing.markers if marker.unfinished})
    if operations:  # Half a thread would fail the other checks too, and bury the one thing to do.
        advice = "A {0} is in progress or was interrupted. Run the {0} again to finish it."
        return [
            Finding("damage", f"interrupted_{name}", advice.format(name), stops_a_run=True)
            for name in operations
        ]
    summary = await summary_of(listing)
    needs = await needs_of(listing, newest(listing) or listing.latest.values())
    if summary.status == "expired":
        return [Finding("damage", "expired", f"The thread has expired. {summary.refusal}", stops_a_run=True)]
    examination = _Examination(listing, needs, is_refused=bool(summary.refusal))
    entries = [*listing.checkpoints, *examination.writes, *listing.histories]
    await for_each(entries, examination.read, progress)
    examination.check_tasks()
    examination.check_ids()
    await examination.check_histories()
    await examination.check_subgraphs()
    findings = sorted(examination.findings, key=lambda finding: (finding.checkpoint_id or "", finding.detail))
    if summary.refusal and not any(finding.stops_a_run for finding in findings):
        findings.append(Finding("damage", "refused_run", summary.refusal, stops_a_run=True))
    if summary.finds_no_state:
        findings.append(Finding("unchecked", "missing_subgraph", NO_STATE, *listing.latest[""].ref))
    return [*findings, *_near_expiry(listing, needs, now, clock)]


async def findings_of_database(catalog: Catalog) -> list[Finding]:
    """Have SQLite check the whole of an emulator's file. Hosted storage has none."""
    if catalog.endpoint.database is None:
        return []
    complaints = await catalog.in_database(lambda emulator: emulator.check_database())
    return [Finding("damage", "database_file", f"{catalog.endpoint.database}: {text}") for text in complaints]


class _Examination:
    def __init__(self, listing: Listing, needs: Needs, *, is_refused: bool) -> None:
        self.findings: list[Finding] = []
        self._needs, self._is_refused = needs, is_refused
        self.writes = [write for write in listing.writes if not write.is_gap_marker]
        self._listing = listing
        self._parents = {entry.ref: entry.parent_id or "" for entry in listing.checkpoints}

    async def read(self, entry: Entry) -> None:
        thread = self._listing.thread
        try:
            record = await read_record(thread, entry)
            if isinstance(record, CheckpointRecord):
                self._parents[entry.ref] = record.parent_checkpoint_id
                Contents.of(thread, record)
            elif isinstance(record, WriteRecord):
                thread.serializer.load(record.value)
            for stretch in _stretches_in(record).values():
                for blob in stretch.values:
                    thread.serializer.load(blob)
        except DamagedThreadError as error:
            kind = "missing_part" if isinstance(error, MissingPartError) else "unreadable_item"
            detail = f"{cause(error)} Its key is {entry.key!r}."
            self._report("damage", kind, detail, entry.ref, self._needs.includes(entry))

    def check_tasks(self) -> None:
        writes = defaultdict(list)
        for entry in self.writes:
            writes[entry.ref].append(entry)
        for (ns, checkpoint_id), own in writes.items():
            try:
                tasks.visible(own)
                # A prune or a step in progress leaves writes without a checkpoint. Nothing reads them.
                incomplete = _incomplete(own) if (ns, checkpoint_id) in self._parents else ()
                for detail in incomplete:
                    self._report("damage", "incomplete_task", detail, (ns, checkpoint_id))
            except DamagedThreadError as error:
                self._report("damage", "unreadable_item", cause(error), (ns, checkpoint_id))

    def check_ids(self) -> None:
        for (ns, checkpoint_id), parent_id in self._parents.items():
            if checkpoint_id < parent_id:
                detail = (
                    f"Its ID is below that of its parent, {parent_id}, so it was never the latest. "
                    "The clocks of the two writers disagreed."
                )
                self._report("damage", "id_below_parent", detail, (ns, checkpoint_id))

    async def check_histories(self) -> None:
        """Check the delta channels of the last checkpoint on every branch."""
        with_children = {(ns, parent_id) for (ns, _), parent_id in self._parents.items()}
        for ns, (latest, *older) in self._listing.namespaces.items():
            reader = DeltaReader(self._listing.thread, self._listing.in_namespace(ns), confirm=True)
            for tip in (latest, *(entry for entry in older if entry.ref not in with_children)):
                await self._check_history(reader, tip, is_live=tip.ref in self._needs.starts)

    async def check_subgraphs(self) -> None:
        """Check that a replay of an unfinished latest checkpoint would find the state of its subgraphs."""
        latest = self._listing.latest.get("")
        if latest and latest.is_final is False:
            try:
                await require_subgraphs(self._listing, latest)
            except SealedError:
                pass  # `check_histories` has reported that values cannot be opened.
            except DamagedThreadError as error:
                self._report("warning", "incomplete_subgraph", cause(error), latest.ref)

    async def _check_history(self, reader: DeltaReader, tip: Entry, *, is_live: bool) -> None:
        try:
            record = await fetch_listed(self._listing.thread, tip, CheckpointRecord)
            if record:
                await reader.whole_history(tip, record)
        except MissingHistoryError as error:
            detail = cause(error)
            if not is_live:
                detail += " Only a run that goes back to this checkpoint is affected."
            self._report("damage" if is_live else "warning", "broken_delta_chain", detail, tip.ref, is_live)
        except DamagedThreadError:
            pass  # `read` has reported the item.
        except SealedError as error:
            detail = f"{error} Whether a DeltaChannel has lost its past cannot be told without them."
            self._report("unchecked" if is_live else "warning", "delta_chain", detail, tip.ref)

    def _report(
        self, severity: Severity, kind: str, detail: str, where: CheckpointRef, is_needed: bool = False
    ) -> None:
        self.findings.append(Finding(severity, kind, detail, *where, is_needed and self._is_refused))


def _stretches_in(record: Record | None) -> delta.Stretches:
    if isinstance(record, RollupRecord):
        return Rollup.of(record).stretches
    history = record.history if isinstance(record, CheckpointRecord | SegmentRecord) else None
    return delta.parse(history)[0] if history else {}


def _incomplete(writes: list[Entry]) -> Iterator[str]:
    """Describe each task on one checkpoint whose stored writes do not count."""
    counted = {entry.slot for entry in tasks.visible(writes)}
    finished = {task for task, index in counted if index >= 0} - {tasks.NULL_TASK_ID}
    hidden = defaultdict(list)
    for entry in writes:
        if entry.slot not in counted and entry.slot[0] not in finished:
            hidden[entry.slot[0]].append(entry)
    for task, own in hidden.items():
        named = own[0].write_set
        share = f"{len(own)} of its {named.size}" if named and len(own) < named.size else "only some of its"
        yield f"Task {task} has {share} writes. They are ignored: a run from here does the task again."


def _near_expiry(listing: Listing, needed: Needs, now: float, clock: str) -> Iterator[Finding]:
    ttl = listing.thread.settings.item_ttl_seconds
    if ttl == NEVER_EXPIRES:
        return
    held = (entry for entry in listing.entries if entry.kind != Kind.CURSORS)
    near = [entry for entry in held if entry.updated_at + ttl - now < NEAR_EXPIRY * ttl]
    for is_needed, kind, role in (
        (True, "near_expiry", "that the next run needs"),
        (False, "history_near_expiry", "of history, which the next run does not need"),
    ):
        times = [entry.updated_at for entry in near if needed.includes(entry) == is_needed]
        if times:
            first = min(times) + ttl
            detail = f"Items {role}: {len(times):,}. The first to expire is {_when(first - now, clock)}."
            if is_needed:
                detail += " A run renews them, and so does `foundry-saver renew`."
            yield Finding("warning", kind, detail)


def _when(seconds: float, clock: str) -> str:
    if seconds <= 0:
        return f"overdue by {clock}, which is ahead of the store's"
    return f"due in {duration(seconds, round_down=True)} by {clock}"
