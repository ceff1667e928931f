"""Tries a range of seeds, and prints a shrunk sequence for each at which the brokers differ."""

import os
import sys
from typing import TypeGuard

import known_orders
from comparison import BRISK, CAREFUL, Brokers, Difference, compare
from generator import generate
from operations import Operation


def main(rabbitmq: str, seed_range: str) -> int:
    host, port = rabbitmq.rsplit(":", 1)
    brokers = Brokers((host, int(port)), (os.environ["BROKER_HOST"], int(os.environ["AMQP_PORT"])))
    seeds = range(*map(int, seed_range.split("..")))
    played = cut_short = failed = 0
    for seed in seeds:
        sequence = generate(seed)
        difference = compare(brokers, sequence, BRISK)
        if is_unexplained(difference, sequence):
            print(f"seed {seed} differs at step {difference.step}; playing it again slowly\n{difference}")
            difference = compare(brokers, sequence, CAREFUL)
        played += difference.step + 1 if difference else len(sequence)
        if is_unexplained(difference, sequence):
            failed += 1
            shrunk, difference = shrink(brokers, sequence, difference)
            print(f"seed {seed} FAILS:", *shrunk, difference, "", sep="\n", flush=True)
        elif difference:
            cut_short += 1
    print(f"{len(seeds)} seeds, {played} operations; {cut_short} cut short by a known order, {failed} failed")
    return 1 if failed else 0


def is_unexplained(difference: Difference | None, sequence: list[Operation]) -> TypeGuard[Difference]:
    return difference is not None and not known_orders.explain(difference, sequence)


def shrink(
    brokers: Brokers, sequence: list[Operation], difference: Difference
) -> tuple[list[Operation], Difference]:
    """Drop ever shorter runs of steps, for as long as the last step still shows a difference."""
    *steps, last = sequence[: difference.step + 1]
    length = len(steps)
    while length > 1:
        length = (length + 1) // 2
        for start in reversed(range(0, len(steps), length)):
            fewer = steps[:start] + steps[start + length :]
            found = compare(brokers, [*fewer, last], BRISK)
            if is_unexplained(found, [*fewer, last]) and found.step == len(fewer):
                steps, difference = fewer, found
    return [*steps, last], difference


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
