"""A prune, a deletion, a copy or time may each have taken something from a model.

A listing is no snapshot. So a removal may have seen any part of what was written in its round, and what
it may have taken is in doubt for every read of that round.
"""

from dataclasses import replace

from .model import NEVER, CheckpointKey, Model, Round


def cast_doubt(model: Model, keep_last: int | None) -> None:
    """Call this at the end of a round, before its reads are checked, and for a copy's source first."""
    events = model.round
    if events.copied:
        _copy(model, *events.copied)
    keep = 1 if events.pruned else keep_last if events.written else None
    for place in events.new:
        if events.deleted or model.stored[place].parent in model.outlived:
            model.outlived.add(place)
    if model.has_slept and not any(not place.ns and place not in events.new for place in model.reached):
        # A run that finds no root checkpoint takes what else is left for the remains of an expired thread.
        remains = {place for place in model.possible if place not in events.new}
        _doubt(model, remains)
        model.reached = {place: at for place, at in model.reached.items() if place not in remains}
    if events.deleted:
        _doubt(model, set(model.possible))
        model.reached.clear()
    elif keep:
        _doubt(model, {place for place in model.possible if _may_prune(model, place, keep)})


def conclude(model: Model) -> None:
    """Note what an acknowledged removal took, which must stay away. Call this after the round's checks."""
    events, model.round = model.round, Round()
    if events.finished == NEVER:
        return
    if events.deleted:
        model.possible &= set(events.new)
    if events.deleted or events.copied:
        model.unfinished = None


def expire(model: Model, *, renewed: bool) -> None:
    """Let most of the TTL pass. Only the latest checkpoints of a thread that just ran are sure to last."""
    latest = {model.latest(place.ns) for place in model.reached} if renewed else set()
    model.has_slept = True
    model.torn |= model.possible - latest
    _doubt(model, model.possible - latest)
    model.reached = {place: at for place, at in model.reached.items() if place in latest}


def _doubt(model: Model, places: set[CheckpointKey]) -> None:
    model.certain = {place: at for place, at in model.certain.items() if place not in places}
    # Checkpoints are removed before their writes and parts, but only those that had been listed.
    model.torn |= places.intersection(model.round.new)
    model.may_lack_parts |= bool(places & model.round.large)


def _may_prune(model: Model, place: CheckpointKey, keep: int) -> bool:
    newer = model.newer(place)
    return len(newer) >= keep and not _is_kept_as_pin(model, place, newer)


def _is_kept_as_pin(model: Model, place: CheckpointKey, newer: list[CheckpointKey]) -> bool:
    return (
        place in model.turn_ends
        and not any(map(model.may_end_a_turn, newer))
        and (model.stored[place].is_final or all(model.stored[each].run_began_at == place for each in newer))
    )


def _copy(target: Model, source: Model, began: float) -> None:
    """What the source had throughout is certain once the copy is acknowledged."""
    finished = target.round.finished
    target.stored |= source.stored
    target.possible |= source.possible
    throughout = {place for place in source.certain if source.is_certain(place, began)}
    for place, slots in source.tasks.items():
        for slot, attempts in slots.items():
            target.tasks[place].setdefault(slot, []).extend(
                replace(
                    each,
                    acknowledged=finished if place in throughout and each.acknowledged < began else NEVER,
                )
                for each in attempts
            )
    target.outlived |= source.outlived
    target.torn |= source.torn | set(source.round.new)
    target.may_lack_parts |= source.may_lack_parts
    target.turn_ends |= source.turn_ends
    target.pin = source.pin
    if finished != NEVER:
        target.certain = dict.fromkeys(sorted(throughout), finished)
        target.reached = {place: finished for place, at in source.reached.items() if at < began}
