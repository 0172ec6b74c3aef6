"""What the inspector and the commands find in a thread, and a check of it against what LangGraph says."""

import asyncio
from dataclasses import dataclass

from foundry_emulator import Emulator
from foundry_saver.client.caller import Caller
from foundry_saver.client.endpoint import Endpoint
from foundry_saver.format.channels import is_trigger
from foundry_saver.format.names import DEFAULT_PREFIX
from foundry_saver.progress import UNWATCHED
from foundry_saver.threads import Listing
from foundry_saver.tools.inspection.catalog import Catalog
from foundry_saver.tools.inspection.diff import diff_of
from foundry_saver.tools.inspection.state import state_of
from foundry_saver.tools.inspection.summaries import Summary, summary_of
from foundry_saver.tools.inspection.tree import nodes_of


@dataclass
class Shown:
    """Each dict has the checkpoints by ID. `diffs` is filled only when the whole history is read."""

    summary: Summary
    nodes: dict
    states: dict
    diffs: dict

    @property
    def latest(self):
        return self.states[max(id_ for id_, state in self.states.items() if not state.ns)]


def look(emulator, *, history=False):
    """Read the thread "t": its latest checkpoint or, with `history`, every one."""

    async def read():
        url = f"{Emulator.endpoint}/storage/state_stores"
        catalog = Catalog(
            Endpoint(url, "v1", Emulator.credential, emulator.transport()), DEFAULT_PREFIX, Caller()
        )
        listing = await Listing.of(await catalog.find("t"))
        among = listing.checkpoints if history else [listing.latest[""]]
        nodes = {node.checkpoint_id: node for node in await nodes_of(listing, UNWATCHED, among=among)}
        states = {id_: await state_of(listing, id_, None) for id_ in nodes}
        diffs = {id_: await diff_of(listing, state) for id_, state in states.items() if history}
        summary = await summary_of(listing)
        await catalog.close()
        return Shown(summary, nodes, states, diffs)

    return asyncio.run(read())


def questions(state, *statuses):
    """Return a checkpoint's interrupts, or those with one of these statuses."""
    asked = [question for task in state.tasks for question in task.interrupts]
    return [question for question in asked if question.status in statuses or not statuses]


def changes(diff):
    """Return a checkpoint's changes, other than those to the input that waits in `__start__`."""
    assert diff.problem is None
    return [each for each in diff.changes if each.path[0] != "__start__" and not is_trigger(each.path[0])]
