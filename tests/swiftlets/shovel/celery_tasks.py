"""A Celery application whose tasks note in a file that they ran, and where."""

import os

from celery import Celery
from kombu import Exchange, Queue

app = Celery("moving", broker=os.environ.get("CELERY_BROKER_URL", "memory://"))
app.conf.update(
    task_queues=[Queue("moving.tasks", Exchange("moving"), "work")],
    task_default_queue="moving.tasks",
    task_acks_late=True,
    worker_prefetch_multiplier=100,
    worker_enable_remote_control=False,
)


@app.task(name="note", bind=True)
def note(task, number, retry=False):
    if retry and not task.request.retries:
        raise task.retry(countdown=0)
    route = task.request.delivery_info
    with open(os.environ["NOTES"], "a") as notes:
        print(
            number, os.environ["BROKER_NAME"], route["exchange"], route["routing_key"], file=notes
        )
