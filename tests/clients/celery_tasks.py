"""The Celery application that both the worker and the tests load."""

import os
import time

from celery import Celery

BROKER = f"amqp://guest:guest@{os.environ['BROKER_HOST']}:{os.environ['AMQP_PORT']}//"

app = Celery("celery_tasks", broker=BROKER, backend="rpc://")


@app.task
def add(left: int, right: int) -> int:
    return left + right


@app.task
def read_clock() -> float:
    return time.time()


@app.task
def fail(reason: str) -> None:
    raise ValueError(reason)
