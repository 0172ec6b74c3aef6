"""The emulated services turn requests into responses.

Each service is a folder of one shape. `calls.py` turns a request into a validated call, `operations.py` runs
it, and `shapes.py` gives the JSON of the replies. The modules beside the folders are what they share.
"""
