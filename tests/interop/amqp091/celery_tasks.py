"""The Celery application of test_celery.py, for the test and for its workers."""

import os
import time
from pathlib import Path

from celery import Celery
from kombu import Exchange, Queue


def make_app(url, queue_type):
    app = Celery("tasks", broker=url, backend="rpc://", set_as_current=False)
    arguments = {"x-queue-type": queue_type}
    # Celery delays in the broker only on quorum queues behind an exchange that is not direct.
    exchange = Exchange("jobs", "topic")
    app.conf.update(
        task_queues=[Queue("jobs", exchange, "jobs", queue_arguments=arguments)],
        task_default_queue="jobs",
        task_default_exchange="jobs",
        task_default_exchange_type="topic",
        broker_transport_options={"confirm_publish": True},
        worker_prefetch_multiplier=1,
    )

    @app.task(name="add", shared=False)
    def add(left, right):
        return left + right

    @app.task(name="clock", shared=False)
    def clock():
        return time.time()

    @app.task(name="stumble", bind=True, shared=False)
    def stumble(task):
        if task.request.retries < 2:
            raise task.retry(countdown=1)
        return task.request.retries

    @app.task(name="hang_once", acks_late=True, shared=False)
    def hang_once(marker):
        if not Path(marker).exists():
            Path(marker).write_text(str(os.getpid()))
            time.sleep(300)
        return os.getpid()

    return app


if __name__ == "__main__":
    import sys

    url, queue_type, *options = sys.argv[1:]
    make_app(url, queue_type).worker_main(["worker", *options])
