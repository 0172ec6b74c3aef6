"""Plays a case. Each action runs on the saver and on the oracle, and then a new saver reads the thread.

The promise that is checked:

1. A read or a run gives what the oracle gives. If its checkpoint may be gone, it may instead raise a
   `SaverError` or find no such checkpoint, and a run that does so stores nothing.
2. Only `keep_last`, a prune and expiry let a checkpoint be gone. oracle.py says which.
3. Of two runs that overlap beside a prune, the late one may raise, and the thread must go on.
4. A thread is whole for 98% of its TTL after its last run, and then whole or gone. One that is gone starts
   anew, but an answer to its pause raises.
5. A copy into a thread that has diverged is refused, and changes nothing.
6. History never raises.
7. A run whose thread is deleted raises, and leaves nothing.
8. No request is made for anyone but the user who acts.
"""

import contextvars
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pprint import pformat
from traceback import format_exc

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import EmptyInputError, InvalidUpdateError
from langgraph.types import Command

from foundry_saver import transfer

from . import cases
from .graphs import NodeFailure, Script, compiled, last_nodes, lone_nodes
from .oracle import Oracle
from .savers import LAG_SECONDS, Foundry
from .sides import Side

USERS = ("ada", "bob")
THREADS = tuple(f"{thread_id} of {user}" for user in USERS for thread_id in ("original", "copy"))


class Violation(AssertionError):
    """The saver broke its promise. `kind` stays the same while the case is shrunk."""

    def __init__(self, kind, detail=""):
        super().__init__(f"{kind}\n{detail}".strip())
        self.kind = kind


class _NoOracle(Exception):
    """The oracle can no longer say what is right, so the case ends here."""


@dataclass(frozen=True)
class Raised:
    """An error of the graph's or of LangGraph's, which both sides must raise alike."""

    name: str


def play(case, subject=Foundry):
    """Raise a `Violation`, or return counts of what the case reached."""
    with closing(Play(case, subject(case.settings))) as game:
        game.all_actions()
        return game.reached + Counter(game.place.reached())


class Play:
    """After `all_actions`, `place` holds the threads that the case made, until `close` is called."""

    def __init__(self, case, place):
        self.case, self.place = case, place
        self.keep_last = case.settings.keep_last if place.prunes else None
        self.has_users = bool(case.settings.users) and place.has_users
        self._acting = set()  # These users may have requests under way.
        graph = compiled(case.graph)
        self.oracle = Oracle(graph, case.settings.durability)
        self.tested = Side(
            graph,
            place.open,
            place.saver_class,
            wrapped=case.settings.wrapped,
            is_async=case.settings.is_async and place.is_async,
            stream_mode=case.settings.stream_mode,
            has_users=self.has_users,
        )
        self.reached = Counter()

    def close(self):
        self.place.close(self.tested.savers)

    def all_actions(self):
        try:
            for number, action in enumerate(self.case.actions):
                where = f"In action {number}, {action}."
                self._act(str(number), action, THREADS[2 * action.by_other + action.on_copy])
            where = "In the last read."
            self.place.settle()
            for thread in THREADS:
                if self.oracle.checkpoints(thread):
                    with self._as_owner(thread):
                        self._check_history(thread, self.tested.open())
        except _NoOracle as reason:
            self.reached[f"cases cut short by {reason}"] += 1
        except Violation as violation:
            violation.add_note(where)
            raise
        except Exception as error:
            raise Violation(f"{type(error).__name__} was raised.", f"{format_exc(-4)}{where}") from error

    def _act(self, name, action, thread):
        self.place.release()
        perform = getattr(self, f"_{type(action).__name__.lower()}")
        with self._as_owner(thread):
            changed = perform(name, action, thread)
        if changed is None:
            return
        self.reached[f"actions: {type(action).__name__}"] += 1
        for each in changed:
            self.oracle.note(each, touched_at=self.oracle.now)
        for each in THREADS if self.place.expires else ():
            self.oracle.aged(each)
        if not getattr(action, "hurried", False):
            self.place.settle()
            for each in changed:
                self._check_latest(each, self.tested.open())
            self._check_callers()

    def _as_owner(self, thread):
        self._acting.add(user := thread.partition(" of ")[2])
        return self.place.acting_for(user)

    def _check_callers(self):
        if self.has_users and (others := self.place.callers() - self._acting):
            raise Violation("A request was made as another user.", repr(others))
        self._acting.clear()

    # Each action returns the threads that it may have changed, or None if it does not apply.

    def _turn(self, name, action, thread):
        given = {"log": [f"turn {name}"], "ask": action.ask, "lap": 0}
        return self._run(name, action, thread, self._pick(thread, action.back), lambda side: given)

    def _replay(self, name, action, thread):
        if not self.oracle.checkpoints(thread):
            return None
        return self._run(name, action, thread, self._pick(thread, action.back), lambda side: None)

    def _resume(self, name, action, thread):
        answer = f"answer {name}"
        update = {"mood": int(name), "log": [f"update {name}"]} if action.update else None
        if self.oracle.threads[thread].expired:
            command = Command(resume=answer, update=update)
            return self._resume_expired(name, thread, command)
        if not (paused := self.oracle.paused(thread)):
            return None
        label = paused[(action.back or 0) % len(paused)]
        if not (questions := self.oracle.questions(thread, label)):
            questions = self.oracle.state(thread, label, subgraphs=False)["tasks"]
            questions = [each for task in questions for each in task["asks"]]
        if not all((label, each) in self.tested.interrupt_ids for each in questions):
            return None  # the run that asked them failed, and gave no IDs
        is_latest = label == self.oracle.checkpoints(thread)[0]
        if not self.place.keeps_last_answer and self.oracle.has_second_answer(thread):
            return None
        self.reached["pauses answered late"] += not is_latest
        chosen = questions[:1] if action.only_first else questions if len(questions) > 1 else None
        pin = None if is_latest and action.back is None else label
        # An answer that names no question goes to whichever task asks first, even one that has not run yet.
        return self._run(
            name,
            action,
            thread,
            pin,
            lambda side: side.answers(label, chosen, answer, update),
            races=not chosen,
        )

    def _resume_expired(self, name, thread, command):
        config = self.tested.config(thread, action=name)
        if command.update:  # This is how a pause at a breakpoint is answered.
            node = self.case.graph.steps[0].nodes[0].name
            self.tested.call(self.tested.graph(), "update_state", config, command.update, as_node=node)
        given = None if command.update else command
        got = self._outcome(self.tested.invoke, given, config, self.case.settings.durability)
        if command.update:
            self._maintain("delete_thread", self.tested.thread_id(thread))
        if not isinstance(got, self.place.errors):
            raise Violation("An answer to an expired thread was not refused.", pformat(got))
        self.reached["answers refused after expiry"] += 1
        return [thread]

    def _update(self, name, action, thread):
        if not self.oracle.checkpoints(thread):
            return None
        nodes = [node.name for step in self.case.graph.steps for node in step.nodes]
        values, node = {"log": [f"edit {name}"], "mood": int(name) % 2}, nodes[action.as_node % len(nodes)]

        def update(side, config):
            stored = side.call(side.graph(), "update_state", config, values, as_node=node)
            return side.labels[stored["configurable"]["checkpoint_id"]], {}

        return self._on_both(name, action, thread, self._pick(thread, action.back), update)

    def _overlap(self, name, action, thread):
        if not (nodes := list(lone_nodes(self.case.graph))):
            return None
        if self._is_rewritten(thread, None):
            raise _NoOracle("a past that LangGraph rewrote")
        prunes = action.prune and self.place.prunes
        durability = self.case.settings.durability
        # With "async", what the slow turn has stored by the time that it waits would be left to chance.
        slow_durability = "sync" if durability == "async" else durability
        # With "exit", LangGraph would put both turns' delta writes on one parent, and each would read both.
        has_delta = any(each.log or each.notes for each in cases.graphs_of(self.case.graph))
        fast_durability = "sync" if durability == "exit" and has_delta else durability
        began_at, before = self._pick(thread, 0), [self.oracle.content(thread)]

        def turn(side, name, durability, saver=None, script=None):
            config = side.config(thread, action=name, script=script)
            given = {"log": [f"turn {name}"], "ask": False, "lap": 0}
            return self._outcome(side.invoke, given, config, durability, saver)

        def both_turns(side):
            def meanwhile():
                with self._as_owner(thread):
                    fast_turns()

            def fast_turns():
                self.place.settle()
                saver = side.open() if action.elsewhere and side is self.tested else side.saver
                outcomes.extend(
                    turn(side, f"{name}{'bc'[n]}", fast_durability, saver) for n in range(action.turns)
                )
                if side is self.oracle:
                    side.after_run(thread, name, began_at, before.pop())
                    before.append(side.content(thread))
                    if prunes or self.keep_last:
                        side.pruned(thread, 1 if prunes else self.keep_last)
                elif prunes:
                    outcomes.append(self._outcome(side.call, saver, "prune", [self.tested.thread_id(thread)]))
                self.place.settle()

            outcomes = []
            script = Script(waiting=nodes[action.node % len(nodes)], meanwhile=lambda: _apart(meanwhile))
            slow = turn(side, name, slow_durability, script=script)
            return [each for each in outcomes if each is not None], slow

        (fast, slow), (expected_fast, expected_slow) = both_turns(self.tested), both_turns(self.oracle)
        _require_equal("A turn beside a slow one", fast, expected_fast)
        if isinstance(slow, self.place.errors) and (prunes or self.keep_last):
            after = turn(self.tested, f"{name}z", durability, self.tested.open())
            if not isinstance(after, tuple) or f"turn {name}b" not in after[0]["log"]:
                raise Violation("The thread did not go on after two runs overlapped.", pformat(after))
            raise _NoOracle("a late run that was refused")
        _require_equal("A slow turn", slow, expected_slow)
        self._after_run(thread, name, began_at, before.pop())
        return [thread]

    def _haste(self, name, action, thread):
        nodes, durability = list(cases.nodes_of(self.case.graph)), self.case.settings.durability
        is_a_line = len(list(lone_nodes(self.case.graph))) == len(nodes)  # Leaving cancels parallel tasks.
        leaves = action.how == "leave"
        if leaves and not (self.place.is_async and is_a_line and any(node.questions for node in nodes)):
            return None
        given = {"log": [f"turn {name}"], "ask": leaves, "lap": 0}

        def twice(side, config):
            answer = Command(resume=f"answer {name}")
            if leaves and side is self.tested:
                return side.leave_and_answer(given, answer, config, durability)
            with self.place.lagging() if side is self.tested else nullcontext():
                side.invoke(given, config, durability)
            return side.invoke(answer if leaves else given, config, durability)

        changed = self._on_both(name, cases.Run(), thread, None, twice)
        self.place.settle()
        self.place.advance(LAG_SECONDS + 1)
        return changed

    def _deleteduring(self, name, action, thread):
        if not self.place.prunes or not (nodes := list(lone_nodes(self.case.graph))):
            return None

        def delete():
            with self._as_owner(thread):
                self._maintain("delete_thread", self.tested.thread_id(thread))

        durability = self.case.settings.durability
        if durability == "exit" and not self.oracle.checkpoints(thread):
            return None  # There is nothing to delete.
        script = Script(waiting=nodes[action.node % len(nodes)], meanwhile=lambda: _apart(delete))
        config = self.tested.config(thread, action=name, script=script)
        got = self._outcome(self.tested.invoke, {"log": [name], "ask": False, "lap": 0}, config, durability)
        if not isinstance(got, self.place.errors):
            raise Violation("A run outlived the deletion of its thread.", pformat(got))
        self.oracle.delete(thread)
        return [thread]

    def _history(self, name, action, thread):
        self._check_history(thread, self.tested.saver)
        return []

    def _restart(self, name, action, thread):
        self.tested.restart()
        return []

    def _prune(self, name, action, thread):
        if not self.place.prunes or not self.oracle.checkpoints(thread):
            return None
        self._maintain("prune", [self.tested.thread_id(thread)])
        self.oracle.pruned(thread, 1)
        return [thread]

    def _renew(self, name, action, thread):
        if not self.place.renews or not self.oracle.checkpoints(thread):
            return None
        self._maintain("renew", [self.tested.thread_id(thread)])
        self.oracle.note(thread, kept_alive_at=self.oracle.now)
        return [thread]

    def _delete(self, name, action, thread):
        self._maintain("delete_thread", self.tested.thread_id(thread))
        self.oracle.delete(thread)
        return [thread]

    def _copy(self, name, action, source):
        target = THREADS[2 * action.by_other + (not action.on_copy)]
        if not self.place.copies or not self.oracle.checkpoints(source):
            return None
        got = self._outcome(
            self.tested.call, self.tested.saver, "copy_thread", *map(self.tested.thread_id, (source, target))
        )
        if got is None:
            if self.oracle.has_diverged(source, target):
                raise Violation("A copy into a thread that has diverged was not refused.")
            self.oracle.copy(source, target)
        elif isinstance(got, self.place.errors) and not self.oracle.is_behind(source, target):
            self.reached["copies refused"] += 1
            self._check_history(target, self.tested.open())
        else:
            raise Violation("A sound copy failed.", repr(got))
        return [target]

    def _transfer(self, name, action, thread):
        if not self.place.transfers or not self.oracle.checkpoints(thread):
            return None
        if self._is_rewritten(thread, None):  # A transfer that would change the latest state is refused.
            return None
        self.place.settle()
        target = InMemorySaver()
        if isinstance(
            got := self._outcome(transfer, self.tested.saver, target, [self.tested.thread_id(thread)]),
            Exception,
        ):
            raise Violation("A sound transfer failed.", repr(got))
        self._check_latest(thread, target, "The latest state after a transfer")
        return []

    def _wait(self, name, action, thread):
        if not self.place.expires:
            return None
        self.place.settle()
        self.place.advance(self.oracle.wait(action.days))
        for each in THREADS:
            if self.oracle.may_have_expired(each):
                with self._as_owner(each):
                    is_gone = self._outcome(self.tested.state, each, saver=self.tested.open()) is None
                self.reached[f"threads found {'gone' if is_gone else 'whole'} past 98% of the TTL"] += 1
                if is_gone:
                    self.oracle.expire(each)
            if self.oracle.checkpoints(each) or self.oracle.threads[each].expired:
                self._check_latest(each, self.tested.open())
        return []

    def _maintain(self, method, *args):
        if isinstance(error := self._outcome(self.tested.call, self.tested.saver, method, *args), Exception):
            raise Violation(f"{method} failed.", repr(error))

    def _pick(self, thread, back):
        labels = self.oracle.checkpoints(thread)
        return labels[back % len(labels)] if labels and back is not None else None

    def _is_rewritten(self, thread, label):
        return bool({label or self._pick(thread, 0), "a subgraph's"} & self.oracle.threads[thread].rewritten)

    def _run(self, name, action, thread, label, given, *, races=False):
        may_fail = list(last_nodes(self.case.graph))
        failing = may_fail[action.fail % len(may_fail)] if may_fail and action.fail is not None else None

        # LangGraph offers a node's earlier answer to its subgraph, whose quickest task then takes it.
        races_for_answer = isinstance(action, cases.Resume) and any(
            node.questions and node.calls for node in cases.nodes_of(self.case.graph)
        )

        def invoke(side, config):
            config["configurable"]["script"] = Script(failing)
            if races or races_for_answer or (failing and failing not in lone_nodes(self.case.graph)):
                config["max_concurrency"] = 1
            return side.invoke(given(side), config, self.case.settings.durability)

        return self._on_both(name, action, thread, label, invoke)

    def _on_both(self, name, action, thread, label, run):
        """Run from a checkpoint, or from the latest. The oracle leaves out a run that was rightly refused."""
        if self._is_rewritten(thread, label):
            if label is None:
                raise _NoOracle("a past that LangGraph rewrote")
            return None
        got = self._outcome(run, self.tested, self.tested.config(thread, label, action=name))
        if action.hurried:
            self.place.hold()
        if label and not self.oracle.is_whole(thread, label):
            if isinstance(got, self.place.errors) or got == Raised(EmptyInputError.__name__):
                self.reached["runs refused from a checkpoint that may be gone"] += 1
                self.place.settle()
                self._check_history(thread, self.tested.open(), "After a refused run, history")
                return [thread]
            self.reached["runs from a checkpoint that may be gone"] += 1
        began_at, before = label or self._pick(thread, 0), self.oracle.content(thread)
        self.reached["runs from an older checkpoint"] += began_at != self._pick(thread, 0)
        expected = self._outcome(run, self.oracle, self.oracle.config(thread, label, action=name))
        _require_equal("A run", _without_ids(got), _without_ids(expected))
        if isinstance(expected, Raised):
            self.reached[f"runs that raised {expected.name}"] += 1
        else:
            ended_at = began_at if self.oracle.content(thread)[0].keys() <= before[0].keys() else None
            for side, (_, asked) in ((self.tested, got), (self.oracle, expected)):
                for at in {began_at, ended_at or self._pick(thread, 0)}:
                    side.interrupt_ids = {(at, each): asked[each] for each in asked} | side.interrupt_ids
        self._after_run(thread, name, began_at, before)
        return [thread]

    def _after_run(self, thread, name, began_at, before):
        self.oracle.after_run(thread, name, began_at, before)
        if self.keep_last:
            self.oracle.pruned(thread, self.keep_last)

    def _outcome(self, call, *args, **options):
        try:
            return call(*args, **options)
        except self.place.errors as error:
            pooled = any(node.pooled for node in cases.nodes_of(self.case.graph))
            if (
                pooled
                and self.case.settings.wrapped in ("strings", "copies")
                and "names no user" in str(error)
            ):
                self._check_callers()  # Neither a context nor a config holds the user, so the run must raise.
                raise _NoOracle("a run that had lost its user") from None
            return error
        except (NodeFailure, EmptyInputError, InvalidUpdateError, RuntimeError) as error:
            return Raised(type(error).__name__)

    def _check_latest(self, thread, saver, what="The latest state"):
        if not self._is_rewritten(thread, None):
            with self._as_owner(thread):
                got = self._outcome(self.tested.state, thread, saver=saver)
            _require_equal(what, got, self.oracle.state(thread))

    def _check_history(self, thread, saver, what="History"):
        """Read the history, and then the subgraphs of each checkpoint that must be whole."""
        rewritten = self.oracle.threads[thread].rewritten
        expected = {each["checkpoint"]: each for each in self.oracle.history(thread, [])}
        whole = [each for each in expected if self.oracle.is_whole(thread, each)]
        error = self._outcome(self.tested.history, thread, listed := [], saver=saver)
        if error is not listed:
            raise Violation(f"{what} raised.", repr(error))
        labels = [each["checkpoint"] for each in listed]
        _require_equal(f"{what}'s list", labels, [each for each in expected if each in {*labels, *whole}])
        self.reached["checkpoints found gone"] += len(expected) - len(labels)
        for got in listed:
            if (label := got["checkpoint"]) not in rewritten:
                _require_equal(f"{what}'s checkpoint", got, expected[label])
        self.reached["checkpoints compared"] += len(listed)
        calls = {node.name for node in cases.nodes_of(self.case.graph) if node.calls}
        for label in whole:
            has_calls = any(task["name"] in calls for task in expected[label]["tasks"])
            if has_calls and not self._is_rewritten(thread, label):
                got = self._outcome(self.tested.state, thread, label, saver=saver)
                _require_equal("A checkpoint that must be whole", got, self.oracle.state(thread, label))


def _apart(work):
    """Do work as another request would: outside the context and the event loop of the node that waits."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(contextvars.Context().run, work).result()


def _without_ids(outcome):
    return {"state": outcome[0], "asks": sorted(outcome[1])} if isinstance(outcome, tuple) else outcome


def _require_equal(what, got, expected):
    if got != expected:
        errors = [each for each in (got if isinstance(got, list) else [got]) if isinstance(each, Exception)]
        how = f"raised {type(errors[0]).__name__}" if errors else "differs from the oracle's"
        path, got, expected = _first_difference("", got, expected)
        raise Violation(f"{what} {how}.", f"At {path or 'the top'}:\nsaver:  {got!r}\noracle: {expected!r}")


def _first_difference(path, got, expected):
    keys = ()
    if isinstance(got, dict) and isinstance(expected, dict) and got.keys() == expected.keys():
        keys, path = got, f"{path}<{got['checkpoint']}>" if got.get("checkpoint") else path
    elif isinstance(got, list) and isinstance(expected, list) and len(got) == len(expected):
        keys = [index for index, each in enumerate(got) if isinstance(each, dict)]
    for key in keys:
        if got[key] != expected[key]:
            return _first_difference(f"{path}[{key!r}]", got[key], expected[key])
    return path, got, expected
