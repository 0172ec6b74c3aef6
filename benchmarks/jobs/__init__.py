"""Each module here is a job, and its name is the job's name.

A job has a function `main`, sync or async, whose arguments are its options. The module's docstring is its
help. With `SERVED = True` it runs under `foundry-emulator run`, and with `SLOW = True` only when it is named.
"""
