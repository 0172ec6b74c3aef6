"""`prune` and `delete` work out what they would delete before they ask.

With `--all`, each thread is looked at again after the question, since it may have come back into use.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from foundry_emulator import count

from ...errors import ConfigurationError
from ...format.errors import SealedError
from ...progress import Progress
from .options import Choice, Location, Mode, Target
from .reports import Tally, count_memories, described, json_of, located, remarks, spelled, tally, total
from .session import opened
from .terminal import confirm, print_json, say, warn

if TYPE_CHECKING:
    from ...client.concurrency import Work
    from ...threads import Listing, Thread
    from ..inspection.erasure import Erasure
    from ..inspection.selection import Outcome, Selection

    Outcomes = list[Outcome[dict[str, Tally]]]  # Each has what was "deleted", and perhaps what was "kept".

NAMED_IN_A_QUESTION = 20


def prune(
    keep_last: Annotated[
        int,
        typer.Option(
            metavar="N", min=1, help="Keep the newest N checkpoints of each namespace, and what they need."
        ),
    ] = 1,
    *,
    target: Target,
    choice: Choice,
    location: Location,
    mode: Mode,
) -> None:
    """Delete the history of one thread or of many, and keep what each needs to go on.

    Example: foundry-saver prune --all --user bob --keep-last 20
    """
    choice.require_one_of(*target)
    from ...threads import prunable, prune_thread

    async def prune_one(listing: Listing, progress: Progress, apply: bool) -> dict[str, Tally] | None:
        try:
            unneeded = await prunable(listing, keep_last=keep_last)
        except SealedError as error:
            raise SealedError(
                f"Nothing was deleted. {error} No tags tell which ancestors a DeltaChannel needs. "
                "Call prune() on a saver that has the thread's serde."
            ) from None
        if unneeded and apply:
            await prune_thread(listing.thread, progress, keep_last=keep_last)
        deleted = tally(unneeded)
        kept = {kind: number - deleted[kind] for kind, number in tally(listing.entries).items()}
        return {"deleted": deleted, "kept": kept} if unneeded or target.thread_id else None

    _remove(location, target.thread_id, choice, mode, prune_one)


def delete(*, target: Target, choice: Choice, location: Location, mode: Mode) -> None:
    """Delete one thread or many. With --all, a user and no filter, erase that user.

    Example: foundry-saver delete --all --user bob --idle 30d --dry-run
    """
    choice.require_one_of(*target)
    from ...threads import delete_thread

    async def delete_one(listing: Listing, progress: Progress, apply: bool) -> dict[str, Tally]:
        if apply:
            await delete_thread(listing.thread, progress)
        return {"deleted": tally(listing.entries)}

    _remove(location, target.thread_id, choice, mode, delete_one, is_whole=True)


def _remove(
    location: Location,
    thread_id: str | None,
    choice: Choice,
    mode: Mode,
    remove_one: Callable[..., Work[dict[str, Tally] | None]],
    *,
    is_whole: bool = False,
) -> None:
    from ..inspection.erasure import Erasure

    with opened(location) as session:
        takes_shared = "named" if choice.match else "none"
        selection = session.select(
            thread_id, choice, takes_shared=takes_shared, any_format=is_whole, deletes=True
        )
        if selection.only and mode.goes_ahead:
            _require_whole_id(thread_id, selection.only.thread)
        erasure = None
        if is_whole and session.catalog.has_user and not (thread_id or choice.flags):
            session.require_database()  # An erasure in the wrong place must not pass for a success.
            erasure = Erasure(selection)

        def remove(apply: bool) -> Outcomes:
            doing = "Deleting" if apply else "Reading"
            outcomes = session.run(doing, partial(selection.run, partial(remove_one, apply=apply)))
            if erasure:
                session.run(doing, lambda _: erasure.erase_the_rest(apply=apply))
            return outcomes

        outcomes = remove(mode.goes_ahead)
        what = _what(selection, outcomes, erasure)
        if what and mode.asks:
            for line in _threads([] if thread_id else outcomes, most=NAMED_IN_A_QUESTION):
                warn(line)
            confirm(f"Delete {what}?")
            selection.narrow_to(outcomes)
            outcomes = remove(apply=True)
            what = _what(selection, outcomes, erasure)
        if erasure:
            session.run("Looking for what remains", lambda _: erasure.find_remains())
        elif not choice.match:
            selection.undecided.clear()  # Whatever their ids are, these shared threads were to be left alone.
        advice = f" {session.where_else()}" if erasure and not what else ""
    is_unfinished = bool(selection.failed or selection.undecided or (erasure and erasure.is_unfinished))
    to_do = _commands_for(erasure, location, mode) if erasure else {}
    if mode.as_json:
        threads = [{"thread_id": outcome.thread_id, **outcome.result} for outcome in outcomes]
        report = json_of(selection, threads, deleted=_total(outcomes, "deleted"), **_as_json(erasure, to_do))
        print_json({"dry_run": mode.dry_run, **report})
        raise typer.Exit(is_unfinished)
    if what and mode.dry_run:
        say(*_threads([] if thread_id else outcomes), f"Would delete {what}.")
    elif what:
        say(f"Deleted {what}.")
    elif thread_id:
        say(f"Nothing to prune of {described(selection, outcomes)}.")
    elif not is_unfinished:
        say(f"{located('Nothing to delete', session.catalog)}.{advice}")
    say(*remarks(selection), *(_not_erased(erasure, to_do) if erasure else ()))
    raise typer.Exit(is_unfinished)


def _require_whole_id(given: str | None, thread: Thread) -> None:
    """A script that deletes "7" a second time must not take "order-17"."""
    if given not in (thread.address.thread_id, thread.store_name.rpartition("/")[2]):
        raise ConfigurationError(
            f"There is no thread {given!r}, though {thread.address.thread_id!r} ends so. "
            "With --yes, give the whole id."
        )


def _what(selection: Selection, outcomes: Outcomes, erasure: Erasure | None) -> str | None:
    """Say what is deleted, or return None if that is nothing."""
    deleted, kept = _total(outcomes, "deleted"), _total(outcomes, "kept")
    if any(kept.values()):
        phrase = f"{spelled(deleted)} of {described(selection, outcomes)}, keeping {spelled(kept)}"
        return phrase if any(deleted.values()) else None
    others = list(_erased(erasure)) if erasure else []
    if not outcomes:
        return described(selection, outcomes, *others) if others else None
    shared = sum(outcome.is_shared for outcome in outcomes)
    aside = f", of which all users share {shared:,}" if shared and not selection.only else ""
    return f"{described(selection, outcomes, *others)}{aside}, with {spelled(deleted)}"


def _total(outcomes: Outcomes, name: str) -> Tally:
    return total([outcome.result[name] for outcome in outcomes if name in outcome.result])


def _threads(outcomes: Outcomes, most: int | None = None) -> Iterator[str]:
    for outcome in outcomes[:most]:
        yield f"{outcome.thread_id!r}: {spelled(outcome.result['deleted'])}"
    if most and len(outcomes) > most:
        yield f"and {len(outcomes) - most:,} more, which --dry-run lists"


def _erased(erasure: Erasure) -> Iterator[str]:
    if erasure.memory_items:
        yield count_memories(erasure.memories)
    if erasure.responses:
        yield count(erasure.responses, "response")
    if erasure.conversations:
        yield count(erasure.conversations, "conversation")


def _commands_for(erasure: Erasure, location: Location, mode: Mode) -> dict[str, str]:
    """Map each thing that an erasure has left to the command that deletes it."""
    consent = ["--yes"] if mode.yes else []
    nobodys = location._replace(user=None, call_id=None)
    commands = {}
    if erasure.threads_left:
        where = nobodys if erasure.unowned_threads else location
        command = where.command("delete", "--all", "--match", erasure.pattern, *consent)
        commands[count(len(erasure.threads_left), "thread")] = command
    for namespace in erasure.namespaces_left:
        where = location if erasure.shares_memories else nobodys
        commands[f"the memories in {namespace!r}"] = where.command(
            "memories", "--delete", *consent, "--", *namespace
        )
    return commands


def _as_json(erasure: Erasure | None, to_do: dict[str, str]) -> dict[str, object]:
    return {
        "memories": erasure.memories if erasure else 0,
        "responses": erasure and erasure.responses,
        "conversations": erasure and erasure.conversations,
        "shared_memories_left": bool(erasure and erasure.shares_memories),
        "remaining": [{"what": left, "command": command} for left, command in to_do.items()],
    }


def _not_erased(erasure: Erasure, to_do: dict[str, str]) -> Iterator[str]:
    if erasure.responses is None:
        yield (
            "Not erased: this user's responses and conversations. They stay readable until you delete "
            "each by its id, through the agent's Responses API."
        )
    if erasure.shares_memories:
        yield "Left alone: the memories, which have no user isolation, so that all users share them."
    if erasure.doubts_memories:
        yield "Some may be named for this user, whose id a call id does not reveal. Add --user."
    for left, command in to_do.items():
        yield f"Not erased: {left}, named for this user but not stored as theirs. Run:"
        yield f"  {command}"
