"""The differential test runs real graphs on the saver and on `InMemorySaver`, which must answer alike.

cases.py         draws a graph, settings and actions from a seed.
known_faults.py  holds cases that an earlier release fails.
graphs.py        compiles a drawn graph.
savers.py        opens the savers that can be put to the test.
sides.py         makes a user's calls on one saver, and returns answers that can be compared.
oracle.py        wraps `InMemorySaver`, and says which of its checkpoints the manual allows to be gone.
play.py          plays one case, action by action, and states the promise that is checked.
shrinking.py     finds the smallest case that still fails.
"""
