"""The differential test: real graphs run on the saver and on `InMemorySaver`, and both must answer alike.

cases.py      what a seed draws: a graph, settings and actions
graphs.py     the compiled graph for a drawn one
savers.py     the savers that can be put to the test
sides.py      a user's calls on one saver, with answers that can be compared
oracle.py     `InMemorySaver`, and which of its checkpoints the manual allows to be gone
play.py       one case, action by action
shrinking.py  the smallest case that still fails
"""
