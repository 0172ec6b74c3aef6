"""In each of these cases, a release loses state or fails a sound thread."""

from .cases import (
    Case,
    Copy,
    DeleteDuring,
    Graph,
    Haste,
    Node,
    Overlap,
    Prune,
    Replay,
    Resume,
    Settings,
    Step,
    Turn,
    Update,
    Wait,
)

RELEASE = "e75fc45"


def line(*nodes, **options):
    return Graph(tuple(Step((each,)) for each in nodes), **options)


CHAT = line(Node("reply"), log=1000)
APPROVAL = line(Node("approve", questions=1))
LONG_CALL = line(Node("call", calls=line(Node("work", laps=11), lasting=True)))
TWO_QUESTIONS = line(
    Node("call", calls=line(Node("first", questions=1), Node("second", questions=1))), log=1000
)
ASKS_TWICE = Node("call", laps=2, calls=line(Node("approve", questions=1), lasting=True))
SECOND_QUESTION = (Turn(ask=True), Resume())
BESIDE_A_PAUSE = Graph((Step((Node("approve", questions=1), Node("work"))),))
ON_A_POOL = line(Node("call", calls=line(Node("work"), lasting=True), pooled=True))

LAST_RELEASE = "d5e4bc7"
FAULTS_OF_THE_LAST_RELEASE = {
    "a named user's streamed reply": Case(
        CHAT, (Turn(), Turn()), Settings(stream_mode="messages", users="user_id")
    ),
    "a hosted user's pause beside another node": Case(
        BESIDE_A_PAUSE, SECOND_QUESTION, Settings(users="call_id")
    ),
    "a subgraph on a node's own pool": Case(
        ON_A_POOL, (Turn(), Turn(by_other=True)), Settings(users="user_id")
    ),
    "a wrapper that makes IDs plain": Case(CHAT, (Turn(),) * 12, Settings(keep_last=10, wrapped="strings")),
    "an answer straight after a stream was left": Case(
        APPROVAL, (Haste(how="leave"),), Settings(durability="async", latency_ms=20)
    ),
    "a turn after one that is not listed yet": Case(CHAT, (Turn(), Haste())),
    "a deletion during a run": Case(CHAT, (Turn(), DeleteDuring(), Turn())),
    "28 idle days": Case(CHAT, (Turn(), Wait(days=2.3), Turn(), Wait(days=28), Turn())),
    "an approval by update after expiry": Case(
        APPROVAL, (Turn(ask=True), Wait(days=31), Resume(update=True))
    ),
    "an answer after expiry, stored on exit": Case(
        APPROVAL, (Turn(ask=True), Wait(days=31), Resume()), Settings(durability="exit")
    ),
}

KNOWN_FAULTS = {
    "a replay after keep_last pruned a lasting subgraph's earlier state": Case(
        LONG_CALL, (Turn(), Turn(), Turn(), Replay(back=1)), Settings(keep_last=10)
    ),
    "a replay of the latest, paused checkpoint": Case(
        line(Node("call", calls=line(Node("approve", questions=1), lasting=True))),
        (Turn(), Turn(ask=True), Replay(back=0)),
        Settings(keep_last=1),
    ),
    "a replay after the turn before it has expired": Case(
        LONG_CALL, (Turn(), Wait(days=2), Turn(), Wait(days=26), Turn(), Wait(days=3), Replay(back=4))
    ),
    "a replay that is stored on exit goes back to a pruned parent's subgraph": Case(
        line(ASKS_TWICE), (Turn(), *SECOND_QUESTION, Prune(), Replay(back=0)), Settings(durability="exit")
    ),
    "an old pause is answered after keep_last pruned its subgraph": Case(
        TWO_QUESTIONS, (*SECOND_QUESTION, Turn(), Turn(), Turn(), Resume()), Settings(keep_last=3)
    ),
    "an old pause is answered after its subgraph has expired": Case(
        TWO_QUESTIONS, (*SECOND_QUESTION, *(Wait(days=16), Turn()) * 3, Resume())
    ),
    "a wrapper walks parents past keep_last": Case(
        CHAT, (Turn(),) * 12, Settings(keep_last=10, wrapped="walks")
    ),
    "a wrapper walks parents past a prune": Case(CHAT, (*(Turn(),) * 12, Prune()), Settings(wrapped="walks")),
    "a fast turn prunes what a slow one stands on": Case(
        CHAT, (*(Turn(),) * 8, Overlap(turns=2), Turn()), Settings(keep_last=3)
    ),
    "a task runs again and writes a second delta channel": Case(
        Graph((Step((Node("approve", questions=1), Node("work"))),), log=1000, notes=1000),
        (Turn(ask=True), Update(), Resume(update=True)),
    ),
    "an update is stored under the id of a finished task": Case(
        Graph((Step((Node("work"), Node("approve", questions=1))),)), (Turn(ask=True), Update())
    ),
    "a copy goes back into a thread that was answered otherwise": Case(
        APPROVAL, (Turn(ask=True), Copy(), Resume(on_copy=True), Resume(), Copy(on_copy=True))
    ),
    "an approval comes after expiry": Case(APPROVAL, (Turn(ask=True), Wait(days=31), Resume())),
}
