"""Plays one sequence against both brokers in lock-step, and finds the first step at which they differ."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from connection import Address
from operations import PREFIX, Operation
from player import Observation, Player

POLL_S = 0.005


class Brokers(NamedTuple):
    rabbitmq: Address
    router: Address


class Pace(NamedTuple):
    # Between a step and the first look at what it caused.
    pause_s: float
    # How long the brokers may go on differing. RabbitMQ answers for a queue before its work is done.
    patience_s: float


BRISK = Pace(pause_s=0, patience_s=0.3)
CAREFUL = Pace(pause_s=0.03, patience_s=2)


@dataclass(frozen=True)
class Difference:
    step: int
    rabbitmq: Observation
    router: Observation
    prefix: str

    def sources(self) -> list[str]:
        """The channels, consumers and queues at which the brokers differ."""
        every = sorted(self.rabbitmq.keys() | self.router.keys())
        return [source for source in every if self.rabbitmq.get(source) != self.router.get(source)]

    def __str__(self) -> str:
        lines = []
        for source in self.sources():
            lines.append(f"  {source}")
            for broker, seen in (("RabbitMQ", self.rabbitmq), ("corelane", self.router)):
                lines += [f"    {broker}: {event}" for event in seen.get(source, ["nothing"])]
        return "\n".join(lines).replace(self.prefix, PREFIX)


def compare(brokers: Brokers, sequence: Sequence[Operation], pace: Pace) -> Difference | None:
    prefix = f"{secrets.token_hex(4)}-"
    players = [Player(address, prefix) for address in brokers]
    try:
        for step, operation in enumerate(sequence):
            for player in players:
                player.play(operation)
            rabbitmq, router = _await_agreement(players, pace)
            if rabbitmq != router:
                return Difference(step, rabbitmq, router, prefix)
        return None
    finally:
        for player in players:
            player.clean_up()


def _await_agreement(players: list[Player], pace: Pace) -> list[Observation]:
    """Observe until both brokers are at rest and alike, or are at rest and out of time."""
    time.sleep(pace.pause_s)
    deadline, before = time.monotonic() + pace.patience_s, None
    while True:
        is_late = time.monotonic() > deadline
        seen = [player.observe() for player in players]
        if seen == before:
            if seen[0] == seen[1] or is_late:
                return seen
            time.sleep(POLL_S)
        before = seen
