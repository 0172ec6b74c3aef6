"""The saver in processes as people run them: forked, exiting, under gevent, and under `langgraph dev`."""

import os
import sys
from textwrap import dedent

import pytest

from foundry_saver import FoundryCheckpointSaver
from tests.commands import run

THREAD = {"configurable": {"thread_id": "t"}}

PRELUDE = """
from functools import partial
import foundry_saver
from langgraph.checkpoint.base import empty_checkpoint

FoundryCheckpointSaver = partial(foundry_saver.FoundryCheckpointSaver, require_user=False)
FoundryStore = partial(foundry_saver.FoundryStore, require_user=False)
THREAD = {"configurable": {"thread_id": "t"}}

def put(saver, step):
    saver.put(THREAD, empty_checkpoint(), {"step": step}, {})
"""


@pytest.fixture(params=["embedded", "over TLS"])
def environment(request):
    if request.param == "embedded":
        return dict(os.environ)
    return os.environ | request.getfixturevalue("foundry_server").environment()


def output_of(script, *, first="", env=None):
    """What a script prints, if it ends well and in silence. Waits for its children too."""
    warnings = ["-W", "error::ResourceWarning", "-W", "ignore::DeprecationWarning"]
    done = run(sys.executable, *warnings, "-c", dedent(first) + PRELUDE + dedent(script), env=env)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_a_forked_worker_that_outlives_its_parent_loses_nothing():
    output_of("""
        import os
        put(saver := FoundryCheckpointSaver(), 0)
        (child_saved, tell_parent), (parent_gone, parent_alive) = os.pipe(), os.pipe()
        if os.fork():
            os.read(child_saved, 1)
        else:
            os.close(parent_alive)
            put(saver, 1)
            os.write(tell_parent, b".")
            os.read(parent_gone, 1)
            put(saver, 2)
            os._exit(0)
    """)
    with FoundryCheckpointSaver() as saver:
        assert [each.metadata["step"] for each in saver.list(THREAD)] == [2, 1, 0]


def test_an_exit_handler_stores_its_checkpoint(environment):
    script = """
        put(saver := FoundryCheckpointSaver(), 0)
    """
    first = """
        import atexit

        @atexit.register  # before the saver is even imported, so it runs last
        def at_exit():
            put(saver, 1)
            print([each.metadata["step"] for each in saver.list(THREAD)])
    """
    assert output_of(script, first=first, env=environment) == ["[1, 0]"]


def test_an_exit_handler_may_be_the_first_to_use_the_saver_if_python_starts_a_thread(environment):
    script = """
        import atexit, logging
        from foundry_saver import ConfigurationError
        logging.disable()

        @atexit.register
        def at_exit():
            saver = FoundryCheckpointSaver()
            try:
                put(saver, 7)
                print(saver.get_tuple(THREAD).metadata["step"])
            except ConfigurationError as error:
                print(error)
    """
    (printed,) = output_of(script, env=environment)
    if (3, 12, 0) <= sys.version_info < (3, 12, 3):
        assert "start none in an exit handler" in printed
    else:
        assert printed == "7"


def test_several_savers_work_under_gevent(environment):
    script = """
        import gevent
        from foundry_saver.testing.checks.graphs import chat

        def converse(saver, name):
            for turn in range(2):
                result = chat(saver).invoke({"log": [name]}, {"configurable": {"thread_id": name}})
            return "".join(result["log"])

        a, b = FoundryCheckpointSaver(), FoundryCheckpointSaver()
        jobs = [gevent.spawn(converse, a, "a"), gevent.spawn(converse, b, "b")]
        print(*(job.get() for job in jobs))
        a.close()
        print(converse(b, "c"))
        b.close()
        print(converse(a, "d"))
    """
    first = "from gevent import monkey; monkey.patch_all()"
    assert output_of(script, first=first, env=environment) == ["aokaok bokbok", "cokcok", "dokdok"]


def test_no_call_blocks_an_event_loop_as_langgraph_dev_judges_it(environment):
    script = """
        import asyncio, time
        from blockbuster import BlockBuster, BlockingError
        from foundry_saver.testing.checks.graphs import chat

        # What langgraph-runtime-inmem 0.36 lets through.
        allowed = ("os.stat", "os.listdir", "os.remove", "os.path.", "threading.Lock.acquire",
                   "io.BufferedReader.read", "io.BufferedWriter.write", "io.TextIOWrapper.")
        for name, function in BlockBuster().functions.items():
            if not name.startswith(allowed):
                function.activate()

        async def main():
            async with FoundryCheckpointSaver() as saver, FoundryStore() as store:
                await store.aput(("notes",), "k", {})
                assert await store.asearch(())
                for turn in range(2):
                    result = await chat(saver).ainvoke({"log": [turn]}, THREAD)
                await saver.aprune(["t"])
                print(result["log"], len([each async for each in saver.alist(None)]) > 0)
            try:
                time.sleep(0.01)
            except BlockingError:
                print("checked")

        asyncio.run(main())
    """
    assert output_of(script, env=environment) == ["[0, 'ok', 1, 'ok'] True", "checked"]
