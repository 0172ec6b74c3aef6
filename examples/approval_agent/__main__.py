"""Ask for three refunds, kill the host, and give a new one the answers.

Arguments go to `foundry-emulator run`, and choose a model in place of the scripted one.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from .client import answer, approve, ask, edit, reject
from .host import SCRIPTED_MODEL, Host


def main() -> None:
    with TemporaryDirectory() as folder:
        host = Host(Path(folder), options=sys.argv[1:] or SCRIPTED_MODEL)
        print("Starting the host.")
        with host, host.openai("alice") as client:
            questions = {order: ask(client, order, 120) for order in "ABC"}
            for order in questions:
                print(f"  Order {order}: refund 120?  Paid so far: {host.refunds(order)}")

        print("Killed the host. Starting another.")
        with host, host.openai("alice") as client:
            for order, said, decision in [
                ("A", "approve", approve(questions["A"])),
                ("B", "reject", reject(questions["B"])),
                ("C", "edit to 80", edit(questions["C"], "C", 80)),
            ]:
                answer(client, questions[order], decision)
                print(f"  Order {order}: {said + '.':12} Paid so far: {host.refunds(order)}")


if __name__ == "__main__":
    main()
