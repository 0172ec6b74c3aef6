"""A real PostgreSQL server, on a Unix socket in a folder of its own."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest


@contextmanager
def server():
    """Gives its connection string."""
    debians = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not (initdb := shutil.which("initdb") or (debians and debians[-1])):
        pytest.fail("These tests need PostgreSQL: `initdb` on PATH, or Debian's package `postgresql`.")
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with TemporaryDirectory(prefix="postgres-") as folder:

        def run(program, *arguments):
            command = [Path(initdb).resolve().with_name(program), "--pgdata", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, timeout=120)

        if user:
            shutil.chown(folder, user)
        run("initdb", "--no-sync", "--auth=trust", "--username=test", "--encoding=UTF8", "--locale=C")
        options = f"-c listen_addresses='' -c unix_socket_directories={folder} -c fsync=off -p 5432"
        run("pg_ctl", "start", "--wait", "--log", f"{folder}/log", "--options", options)
        try:
            yield f"host={folder} port=5432 user=test dbname=postgres"
        finally:
            run("pg_ctl", "stop", "--wait", "--mode=immediate")
