"""In each of these cases, the release at e75fc45 loses state or fails a sound thread."""

from .cases import Case, Copy, Graph, Node, Overlap, Prune, Replay, Resume, Settings, Step, Turn, Update, Wait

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
        CHAT, (Turn(),) * 12, Settings(keep_last=10, wrapped=True)
    ),
    "a wrapper walks parents past a prune": Case(CHAT, (*(Turn(),) * 12, Prune()), Settings(wrapped=True)),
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
