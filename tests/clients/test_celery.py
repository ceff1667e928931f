"""A real Celery worker, with its default settings, runs tasks through the router."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from celery_tasks import add, app, fail, read_clock

# Only a failing test waits this long.
PATIENCE_S = 120
WORKER = "worker@test"


@pytest.fixture(scope="module", autouse=True)
def worker() -> Iterator[None]:
    command = [sys.executable, "-m", "celery", "--app=celery_tasks", "worker"]
    process = subprocess.Popen(
        [*command, "--concurrency=2", f"--hostname={WORKER}"], cwd=Path(__file__).parent
    )
    try:
        # The worker takes tasks only once it listens for commands too, so this shows that it is ready.
        add.delay(0, 0).get(PATIENCE_S)
        yield
        process.terminate()
        process.wait(PATIENCE_S)
    finally:
        process.kill()
        process.wait()


def test_each_task_sends_its_result_back() -> None:
    results = [add.delay(number, number) for number in range(50)]
    assert [result.get(PATIENCE_S) for result in results] == list(range(0, 100, 2))


def test_an_exception_reaches_the_caller() -> None:
    with pytest.raises(ValueError, match="out of paper"):
        fail.delay("out of paper").get(PATIENCE_S)


def test_a_countdown_delays_a_task() -> None:
    sent_at = time.time()
    assert read_clock.apply_async(countdown=1).get(PATIENCE_S) > sent_at + 0.9


def test_the_worker_answers_inspect_ping() -> None:
    assert app.control.inspect([WORKER], timeout=PATIENCE_S).ping() == {WORKER: {"ok": "pong"}}
