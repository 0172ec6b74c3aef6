"""Ways to break the saver on purpose. Each takes pytest's `monkeypatch`."""

from functools import partial

from foundry_saver import FoundryCheckpointSaver as Saver
from foundry_saver import StoreUnavailableError
from foundry_saver.client import api
from foundry_saver.client.caller import Caller, calling_as
from foundry_saver.client.prefetch import Prefetch
from foundry_saver.format import tasks
from foundry_saver.format.delta import DeltaHistory
from foundry_saver.format.entries import Entry
from foundry_saver.threads import loading, start, task_writes
from foundry_saver.threads.upkeep import prune, renew


def wrap(patch, owner, name, wrapper):
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


async def nothing(*_):
    return []


def runs_from_a_missing_pin(patch):
    async def anew(*_):
        return None

    patch.setattr(start, "_instead_of_pin", anew)


def prunes_the_pin(patch):
    patch.setattr(prune, "possible_pins", nothing)


def takes_half_a_copy_for_a_new_thread(patch):
    async def pages(original, *args, **options):
        async for page in original(*args, **options):
            yield [] if any(entry.unfinished == "copy" for entry in page) else page

    wrap(patch, loading, "pages", pages)


def hides_a_failed_put(patch):
    async def aput(original, saver, config, *args):
        try:
            return await original(saver, config, *args)
        except StoreUnavailableError:
            return config

    wrap(patch, Saver, "aput", aput)


def lists_as_another_user(patch):
    def alist(original, *args):
        with calling_as(Caller(user_id="ada")):
            return original(*args)

    wrap(patch, Saver, "alist", alist)


def never_deletes(patch):
    patch.setattr(Saver, "adelete_thread", nothing)


def never_renews(patch):
    patch.setattr(renew, "DUE_AT", 1000)


def raises_in_the_background(patch):
    patch.setattr(prune, "_prune", lambda *_, **__: 1 / 0)


def keeps_the_first_special_write(patch):
    def store(original, thread, write, tags, condition, **options):
        condition = task_writes.CREATE if condition == task_writes.REPLACE else condition
        return original(thread, write, tags, condition, **options)

    wrap(patch, task_writes, "store", store)


def shows_half_a_task(patch):
    patch.setattr(tasks, "_first_complete", list)


def takes_a_conflict_for_its_own_write(patch):
    async def take_slot(original, *args):
        await original(*args)
        return True

    wrap(patch, task_writes._Attempt, "_take_slot", take_slot)


def looks_for_the_latest_on_one_page(patch):
    async def pages(original, *args):
        yield await anext(original(*args), [])

    wrap(patch, loading, "pages", pages)


def trusts_a_guessed_cursor(patch):
    def any_page(original, self, previous):
        return original(self, previous) or (self._ahead.popitem()[1] if self._ahead else None)

    wrap(patch, Prefetch, "_beginning_inside", any_page)


def ends_a_listing_at_a_vanished_cursor(patch):
    async def or_the_end(fetch, cursor):
        page = await fetch(cursor)
        return page if page and (page["data"] or page["has_more"]) else {"data": Empty(), "has_more": False}

    class Empty(list):
        def __bool__(self):
            return True

    wrap(patch, api, "pages", lambda original, fetch, *args: original(partial(or_the_end, fetch), *args))


def forgets_the_earlier_segments(patch):
    wrap(
        patch, DeltaHistory, "sealed", lambda original, self, *args: original(DeltaHistory(self.tail), *args)
    )


def prunes_segments_that_are_named(patch):
    patch.setattr(Entry, "names_segment", lambda *_: False)


def keeps_too_few(patch):
    wrap(patch, prune, "_plan", lambda original, listing, count, **options: original(listing, 1, **options))
