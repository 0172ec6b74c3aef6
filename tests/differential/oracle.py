"""The oracle is `InMemorySaver`, which forgets nothing. It also says which checkpoints may be gone.

All of this follows from the oracle's own content and from docs/saver.md. Nothing is asked of the saver.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from langgraph.checkpoint.memory import InMemorySaver

from foundry_saver.format.langgraph import is_delta_snapshot

from .cases import TTL_DAYS
from .savers import DAY
from .sides import Side

TTL = TTL_DAYS * DAY
WHOLE_FOR = 0.98 * TTL
INTERRUPT, ERROR, RESUME = "__interrupt__", "__error__", "__resume__"
NULL_TASK = "00000000-0000-0000-0000-000000000000"
LISTS = ("log", "notes")


@dataclass(frozen=True)
class Thread:
    """What is known of a thread, besides its content."""

    may_be_gone: frozenset = frozenset()  # labels
    rewritten: frozenset = frozenset()  # labels of checkpoints whose past LangGraph itself has changed
    actions: frozenset = frozenset()  # those that changed it
    stored_at: dict = field(default_factory=dict)  # by checkpoint ID
    began_at: str | None = None  # the label of the checkpoint from which the latest run began
    kept_alive_at: int | None = None  # by a run, a renewal or a copy
    touched_at: int | None = None  # by anything that may have stored an item
    expired: bool = False


class Oracle(Side):
    def __init__(self, graph, durability):
        self.now, self._durability = 0, durability
        self.threads = defaultdict(Thread)
        super().__init__(graph, lambda saver_class: saver_class(), InMemorySaver)

    def note(self, thread, **changes):
        self.threads[thread] = replace(self.threads[thread], **changes)

    def checkpoints(self, thread):
        """Return the labels of a thread's root checkpoints, newest first."""
        return [self.labels[each] for each in sorted(self.saver.storage[thread][""], reverse=True)]

    def is_whole(self, thread, label):
        return label not in self.threads[thread].may_be_gone

    def paused(self, thread):
        return [each for each in self.checkpoints(thread) if INTERRUPT in self._written(thread, each)]

    def questions(self, thread, label):
        """Return the questions that wait for an answer at a checkpoint."""
        tasks = self.state(thread, label, subgraphs=False)["tasks"]
        return [each for task in tasks if not task["result"] for each in task["asks"]]

    def has_second_answer(self, thread):
        """Tell whether any task has had more than one question answered."""
        _, writes = self.content(thread)
        answers = (value for slot, (name, value) in writes.items() if name == RESUME and slot[2] != NULL_TASK)
        return any(len(self.saver.serde.loads_typed(each)) > 1 for each in answers)

    def content(self, thread):
        """Return a thread's checkpoints, each with its parent, and its writes."""
        stored = self.saver.storage[thread]
        parents = {(ns, each): saved[2] for ns in stored for each, saved in stored[ns].items()}
        writes = {
            (*key[1:], *slot): write[1:3]
            for key, slots in self.saver.writes.items()
            if key[0] == thread
            for slot, write in slots.items()
        }
        return parents, writes

    def after_run(self, thread, action, began_at, before):
        """Note what a run has stored, given the thread's content before it."""
        parents, writes = after = self.content(thread)
        if after == before:
            return
        known = self.threads[thread]
        self.note(
            thread,
            actions=known.actions | {action},
            stored_at={each: self.now for _, each in parents} | known.stored_at,
            began_at=began_at if parents != before[0] else known.began_at,
            kept_alive_at=self.now,
            expired=False,
            rewritten=known.rewritten | self._rewritten(thread, before, writes),
        )

    def pruned(self, thread, keep_last):
        """Allow all to be gone but the newest checkpoints and a host's possible pins."""
        labels = self.checkpoints(thread)
        ended = next((each for each in labels if self._ends_a_turn(thread, each)), None)
        pins = {ended} if [ended] == labels[:1] else {ended, self.threads[thread].began_at}
        self._allow_gone(thread, set(labels[keep_last:]) - pins)

    def wait(self, days):
        """Let days pass, and return how many seconds that was."""
        self.now += days * DAY
        for name, known in list(self.threads.items()):
            if known.kept_alive_at is not None and self.now > known.touched_at + TTL:
                self.expire(name)
        return days * DAY

    def expire(self, thread):
        self.delete(thread)
        self.note(thread, expired=True)

    def may_have_expired(self, thread):
        """From 98% of its TTL on, a thread may be whole or gone."""
        kept_alive_at = self.threads[thread].kept_alive_at
        return kept_alive_at is not None and self.now > kept_alive_at + WHOLE_FOR

    def aged(self, thread):
        """Allow an older checkpoint to be gone once it, or a subgraph's state that it needs, is old."""
        stored_at = self.threads[thread].stored_at
        if old := {each for each, time in stored_at.items() if self.now - time > WHOLE_FOR}:
            older = [each for each in self.checkpoints(thread)[1:] if self.is_whole(thread, each)]
            self._allow_gone(thread, [each for each in older if old & self._needs(thread, self.ids[each])])

    def delete(self, thread):
        self.saver.delete_thread(thread)
        self.threads[thread] = Thread()

    def copy(self, source, target):
        self.delete(target)
        for ns, checkpoints in self.saver.storage[source].items():
            self.saver.storage[target][ns] = dict(checkpoints)
        for table, clone in ((self.saver.writes, dict), (self.saver.blobs, tuple)):
            table.update({(target, *key[1:]): clone(each) for key, each in table.items() if key[0] == source})
        self.threads[target] = replace(self.threads[source], kept_alive_at=self.now, touched_at=self.now)

    def has_diverged(self, source, target):
        """Return whether a copy must be refused: the target surely holds something that the source lacks."""
        (parents, writes), (own_parents, own_writes) = self.content(source), self.content(target)
        whole = {self.ids[each] for each in self.checkpoints(target) if self.is_whole(target, each)}
        if not whole <= {each for _, each in parents}:
            return True
        for slot, (channel, value) in own_writes.items():
            if slot[1] in whole and channel not in (INTERRUPT, ERROR, RESUME):
                if writes.get(slot) != (channel, value):
                    return True
            elif slot[1] in whole and channel == RESUME and slot[2] != NULL_TASK:
                loads = self.saver.serde.loads_typed
                answers = loads(value)
                if slot not in writes or loads(writes[slot][1])[: len(answers)] != answers:
                    return True
        return not self.threads[target].may_be_gone and not own_parents.keys() <= parents.keys()

    def is_behind(self, source, target):
        """Return whether a copy must be accepted: the source still has all that the target holds."""
        original, own = self.threads[source], self.threads[target]
        return not own.actions or (own.actions <= original.actions and not original.may_be_gone)

    def _allow_gone(self, thread, labels):
        self.note(thread, may_be_gone=self.threads[thread].may_be_gone.union(labels))

    def _written(self, thread, label):
        return {write[1] for write in self.saver.writes.get((thread, "", self.ids[label]), {}).values()}

    def _ends_a_turn(self, thread, label):
        if INTERRUPT in (written := self._written(thread, label)):
            return ERROR not in written
        return not self.state(thread, label, subgraphs=False)["tasks"]

    def _get(self, thread, ns, checkpoint_id):
        own = {"thread_id": thread, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}
        return self.saver.get_tuple({"configurable": own})

    def _needs(self, thread, checkpoint_id):
        """Return the IDs of what a run from a root checkpoint reads, apart from what is newer than it."""
        saved = self._get(thread, "", checkpoint_id)
        needs = {checkpoint_id}
        # A replay gives a lasting subgraph its state from before this checkpoint, or before its parent.
        bounds = [checkpoint_id]
        goes_back = saved.metadata.get("source") in ("update", "fork") or self._durability == "exit"
        if goes_back and saved.parent_config:
            bounds.append(saved.parent_config["configurable"]["checkpoint_id"])
        for ns, checkpoints in self.saver.storage[thread].items():
            for bound in bounds if ns and ":" not in ns else ():
                if earlier := [each for each in checkpoints if each < bound]:
                    needs.add(max(earlier))
        return needs

    def _delta_chain(self, thread, ns, checkpoint_id):
        """Return the IDs of a checkpoint and of the ancestors from which its delta channels are rebuilt."""
        saved, chain = self._get(thread, ns, checkpoint_id), {checkpoint_id}
        unstored = saved.checkpoint["channel_versions"].keys() & LISTS
        while saved.parent_config:
            parent = self.saver.get_tuple(saved.parent_config)
            if not (unstored := {each for each in unstored if not _stores(saved, parent, each)}):
                break
            saved = parent
            chain.add(saved.checkpoint["id"])
        return chain

    def _rewritten(self, thread, before, writes):
        """Return the checkpoints that are rebuilt from one to which LangGraph has since added writes.

        LangGraph's savers then show the new writes in the old branch too. A carried history does not,
        so such a checkpoint has no one right state.
        """
        parents, known = before
        grown = {slot[:2] for slot, write in writes.items() if slot not in known and write[0] in LISTS}
        grown &= {(ns, parent) for (ns, _), parent in parents.items()}
        changed = {
            (ns, each)
            for ns, each in parents
            if (own := {ancestor for place, ancestor in grown if place == ns} - {each})
            and own & self._delta_chain(thread, ns, each)
        }
        return {self.labels[each] if not ns else "a subgraph's" for ns, each in changed}


def _stores(saved, parent, channel):
    """Tell whether a checkpoint itself stores a value. `InMemorySaver` also shows an ancestor's snapshot."""
    if (value := saved.checkpoint["channel_values"].get(channel)) is None:
        return False
    versions = [each.checkpoint["channel_versions"].get(channel) for each in (saved, parent)]
    return not is_delta_snapshot(value) or versions[0] != versions[1]
