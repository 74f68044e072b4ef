"""Three workers share one queue. Each job goes to one of them."""

import threading

import parleymq

JOBS = 12
results: list[int] = []
all_done = threading.Event()


def work(message: parleymq.Message) -> None:
    """Returning acknowledges the job. After an exception it is delivered again."""
    results.append(message.body**2)
    if len(results) == JOBS:
        all_done.set()


with parleymq.connect() as connection:
    # Each session calls its listeners on a thread of its own.
    for _ in range(3):
        connection.session().consumer("jobs", listener=work)
    connection.session().producer("jobs").send_many(range(JOBS))
    all_done.wait()

print(f"{len(results)} jobs done, with the sum {sum(results)}")
