"""Ask for three refunds, kill the host, and give a new one the answers."""

from pathlib import Path
from tempfile import TemporaryDirectory

from .client import answer, approve, ask, edit, reject
from .host import Host
from .model import serving_model


def main() -> None:
    with TemporaryDirectory() as folder, serving_model() as model:
        host = Host(Path(folder), model)
        print("Starting the host.")
        with host:
            questions = {order: ask(host.http, order, 120) for order in "ABC"}
            for order in questions:
                print(f"  Order {order}: refund 120?  Paid so far: {host.refunds(order)}")

        print("Killed the host. Starting another.")
        with host:
            for order, said, decision in [
                ("A", "approve", approve(questions["A"])),
                ("B", "reject", reject(questions["B"])),
                ("C", "edit to 80", edit(questions["C"], "C", 80)),
            ]:
                answer(host.http, questions[order], decision)
                print(f"  Order {order}: {said + '.':12} Paid so far: {host.refunds(order)}")


if __name__ == "__main__":
    main()
