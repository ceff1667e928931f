"""Makes the sequence of a seed: a topology, random traffic and changes, and a look at what is left."""

import random
from collections.abc import Callable, Sequence
from typing import TypeVar

import vocabulary as words
from operations import (
    CONFIRMING,
    NO_ACK_SUFFIX,
    PLAIN,
    SPARE,
    TRANSACTIONAL,
    Call,
    Disconnect,
    Drain,
    Fields,
    Operation,
    Publish,
    Seat,
    Settle,
)

RANDOM_STEPS = 70
CONNECTIONS = (0, 1)

T = TypeVar("T")


def generate(seed: int) -> list[Operation]:
    return Generator(seed).sequence()


class Generator:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.serial = 0
        self.has_quorum = self.chance(0.3)
        # Most traffic goes to few queues and channels, so that it builds up state.
        self.busy_queues = words.QUEUES[: self.random.randint(1, len(words.QUEUES))]
        modes = (CONFIRMING, CONFIRMING, PLAIN, TRANSACTIONAL)
        self.seats = [Seat(self.pick(CONNECTIONS), self.pick(modes)) for _ in range(3)]
        self.transactional = [seat for seat in self.seats if seat.channel == TRANSACTIONAL]
        self.has_channel_prefetch = not self.has_quorum and self.chance(0.2)
        self.queues = {name: self.plan_queue(name) for name in words.QUEUES}
        self.exchanges = {name: self.plan_exchange(name) for name in words.EXCHANGES}
        self.bindings: list[Call] = []
        self.consumers: list[Call] = []

    def sequence(self) -> list[Operation]:
        first = Seat(0, SPARE)
        keyed = {self.argument(queue, "x-dead-letter-routing-key") for queue in words.QUEUES}
        dead = [name for name in map(words.dead_letter_queue, words.QUEUES) if name in keyed]
        steps: list[Operation] = [Call(first, "Exchange.Declare", plan) for plan in self.exchanges.values()]
        steps += [Call(first, "Queue.Declare", plan) for plan in self.queues.values()]
        steps += [Call(first, "Queue.Declare", {"queue": name, "durable": True}) for name in dead]
        steps += [self.bind() for _ in range(6)]
        weights: dict[Callable[[], Operation], int] = {
            self.publish: 32,
            self.settle: 18,
            self.get: 8,
            self.consume: 7,
            self.set_prefetch: 4,
            self.end_transaction: 6 if self.transactional else 0,
            self.cancel: 3,
            self.declare_queue: 5,
            self.declare_exchange: 3,
            self.bind: 4,
            self.unbind: 2,
            self.remove: 3,
            self.disturb: 4,
        }
        uncommitted: set[Seat] = set()
        for make in self.random.choices(list(weights), list(weights.values()), k=RANDOM_STEPS):
            # Known difference: a transaction's publishes are routed at the commit.
            if make not in (self.publish, self.settle, self.get, self.set_prefetch, self.end_transaction):
                steps += [Call(seat, "Tx.Commit", {}) for seat in sorted(uncommitted)]
                uncommitted.clear()
            step = make()
            if isinstance(step, Disconnect):
                steps += self.close_all_but_one_channel(step.connection)
            # Known difference: the order in which one commit carries out refusals and publishes.
            if isinstance(step, Settle) and "requeue" in step.fields and step.seat in self.transactional:
                steps.append(Call(step.seat, "Tx.Commit", {}))
                steps += [step, self.end_transaction(step.seat)]
                continue
            steps.append(step)
            if isinstance(step, Publish) and step.seat in self.transactional:
                uncommitted.add(step.seat)
        drains = [Drain(first, queue) for queue in words.QUEUES + dead if self.allows_get(queue)]
        steps += drains
        for connection in CONNECTIONS:
            steps += [*self.close_all_but_one_channel(connection), Disconnect(connection)]
        return steps + drains

    def close_all_but_one_channel(self, connection: int) -> list[Operation]:
        """As a connection ends, RabbitMQ may deliver one channel's messages to another's consumer."""
        seats = sorted({seat for seat in self.seats if seat.connection == connection})
        return [Call(seat, "Channel.Close", words.CLOSE) for seat in seats[1:]]

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, choices: Sequence[T]) -> T:
        return self.random.choice(choices)

    def seat(self) -> Seat:
        return self.pick(self.seats)

    def spare_seat(self) -> Seat:
        """For what often closes its channel."""
        return self.seat() if self.chance(0.1) else Seat(self.pick(CONNECTIONS), SPARE)

    def queue(self) -> str:
        if self.chance(0.03):
            return self.pick(words.ODD_QUEUES[:-1])
        return self.pick(self.busy_queues if self.chance(0.8) else words.QUEUES)

    def exchange(self) -> str:
        return self.pick(words.ODD_EXCHANGES if self.chance(0.05) else words.EXCHANGES)

    def argument(self, queue: str, name: str) -> object:
        return self.queues[queue]["arguments"].get(name) if queue in self.queues else None

    def is_quorum(self, queue: str) -> bool:
        return self.argument(queue, "x-queue-type") == "quorum"

    def allows_get(self, queue: str) -> bool:
        """Known difference: RabbitMQ refuses it on a quorum queue with a single active consumer."""
        return not (self.is_quorum(queue) and self.argument(queue, "x-single-active-consumer"))

    def plan_queue(self, name: str) -> Fields:
        is_quorum = self.has_quorum and self.chance(0.6)
        arguments: Fields = {"x-queue-type": "quorum"} if is_quorum else {}
        is_limited = self.chance(0.35)
        if is_limited:
            limit = self.pick([{"x-max-length": self.random.randrange(4)}, {"x-max-length-bytes": 12}])
            # Known difference: the order of requeued messages decides how many fit a limit on bytes.
            arguments |= {"x-max-length": 3} if is_quorum and "x-max-length-bytes" in limit else limit
            # Known difference: when a quorum queue starts to refuse.
            if not is_quorum and self.chance(0.6):
                arguments["x-overflow"] = self.pick(["drop-head", "reject-publish", "reject-publish-dlx"])
        # Known difference: a quorum queue's order of requeued messages decides which of them overflow.
        if not (is_quorum and is_limited) and self.chance(0.6):
            arguments |= self.plan_dead_letters(name, is_limited)
        if is_quorum and self.chance(0.5):
            arguments["x-delivery-limit"] = self.random.randrange(3)
        # Known difference: the order in which the publishes of one commit push out dead letters.
        if not is_quorum and not (is_limited and self.transactional) and self.chance(0.3):
            arguments["x-max-priority"] = self.pick([1, 3, 10])
        if self.chance(0.2):
            arguments["x-single-active-consumer"] = True
        flags = {"durable": is_quorum or self.chance(0.5)}
        if not is_quorum:
            # A channel's error must not delete a queue in the middle of a transaction.
            ends = ["exclusive"] if self.transactional else ["exclusive", "auto_delete"]
            flags |= {flag: True for flag in ends if self.chance(0.15)}
        return {"queue": name, **flags, "arguments": arguments}

    def plan_dead_letters(self, queue: str, is_limited: bool) -> Fields:
        """Two messages that one step sends to a queue by different ways would race, so that never happens."""
        if is_limited or queue != words.QUEUES[0]:
            return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": words.dead_letter_queue(queue)}
        route = {"x-dead-letter-exchange": self.exchange()}
        return route | ({"x-dead-letter-routing-key": self.routing_key()} if self.chance(0.4) else {})

    def plan_exchange(self, name: str) -> Fields:
        plan: Fields = {
            "exchange": name,
            "type": self.pick(words.EXCHANGE_TYPES),
            "durable": self.chance(0.5),
        }
        plan |= {flag: True for flag in ("auto_delete", "internal") if self.chance(0.1)}
        return plan | {"arguments": {"alternate-exchange": self.exchange()} if self.chance(0.3) else {}}

    def declare_queue(self) -> Operation:
        plan = self.queues[self.pick(words.QUEUES)]
        if self.chance(0.6):
            # Under another name an odd declaration may succeed, but no message will reach that queue.
            plan = plan | {"queue": self.pick([f"{plan['queue']}.odd", *words.ODD_QUEUES[1:2]])}
            plan = self.vary(plan, ["durable", "exclusive", "auto_delete", "passive"], words.QUEUE_ARGUMENTS)
        return Call(self.spare_seat(), "Queue.Declare", plan)

    def declare_exchange(self) -> Operation:
        plan = self.exchanges[self.pick(words.EXCHANGES)]
        if self.chance(0.2):
            plan = plan | {"type": self.pick([*words.EXCHANGE_TYPES, "no-such-type"])}
        elif self.chance(0.2):
            plan = plan | {"exchange": self.pick([*words.ODD_EXCHANGES, "amq.direct"])}
        elif self.chance(0.6):
            plan = self.vary(plan, ["durable", "auto_delete", "internal", "passive"], ["alternate-exchange"])
        return Call(self.spare_seat(), "Exchange.Declare", plan)

    def vary(self, plan: Fields, flags: list[str], arguments: list[str]) -> Fields:
        if self.chance(0.3):
            flag = self.pick(flags)
            return plan | {flag: not plan.get(flag)}
        name = self.pick(arguments)
        # Known difference: RabbitMQ takes anything for a delivery limit.
        value = self.pick([-1, 0] if name == "x-delivery-limit" else words.ODD_VALUES)
        return plan | {"arguments": plan["arguments"] | {name: value}}

    def bind(self) -> Operation:
        source = self.exchange()
        fields: Fields = {"routing_key": self.pick(words.BINDING_KEYS)}
        if self.exchanges.get(source, {}).get("type") == "headers" or self.chance(0.1):
            mode = self.pick(words.ODD_VALUES if self.chance(0.1) else words.MATCH_MODES)
            fields["arguments"] = self.pick(words.HEADERS) | ({"x-match": mode} if self.chance(0.8) else {})
        if self.chance(0.25):
            method, ends = "Exchange.Bind", {"source": source, "destination": self.exchange()}
        else:
            method, ends = "Queue.Bind", {"exchange": source, "queue": self.queue()}
        self.bindings.append(Call(self.spare_seat(), method, ends | fields))
        return self.bindings[-1]

    def unbind(self) -> Operation:
        bind = self.pick(self.bindings)
        fields = bind.fields | ({"routing_key": self.pick(words.BINDING_KEYS)} if self.chance(0.2) else {})
        return Call(self.spare_seat(), bind.method.replace("Bind", "Unbind"), fields)

    def remove(self) -> Operation:
        if self.chance(0.3):
            return Call(self.spare_seat(), "Queue.Purge", {"queue": self.queue()})
        conditions = {"if_unused": self.chance(0.6)}
        if self.chance(0.4):
            return Call(self.spare_seat(), "Exchange.Delete", {"exchange": self.exchange()} | conditions)
        queue = self.queue()
        # Known difference: RabbitMQ has no conditional delete for quorum queues.
        conditions = {} if self.is_quorum(queue) else conditions | {"if_empty": self.chance(0.6)}
        return Call(self.spare_seat(), "Queue.Delete", {"queue": queue} | conditions)

    def routing_key(self) -> str:
        return self.queue() if self.chance(0.2) else self.pick(words.ROUTING_KEYS)

    def publish(self) -> Operation:
        exchange, key = ("", self.queue()) if self.chance(0.5) else (self.exchange(), self.routing_key())
        properties = {name: value for name, value in words.PROPERTIES.items() if self.chance(0.15)}
        if self.chance(0.5):
            # Known difference: RabbitMQ's quorum queues favour priorities above 4.
            properties["priority"] = self.pick([0, 1, 2, 4, 4 if self.has_quorum else 200])
        if self.chance(0.6):
            copies = {name: [self.routing_key()] for name in self.copy_headers() if self.chance(0.15)}
            # Known difference: a blind copy of the routing key moves or hides that key in `x-death`.
            if copies.get("BCC") == [key]:
                del copies["BCC"]
            properties["headers"] = self.pick(words.HEADERS) | copies
        if self.chance(0.02):
            properties |= self.pick(words.ODD_PROPERTIES)
        self.serial += 1
        fields = {"exchange": exchange, "routing_key": key, "mandatory": self.chance(0.4)}
        return Publish(self.seat(), fields, properties, f"m{self.serial}" + "." * self.random.randrange(4))

    def copy_headers(self) -> list[str]:
        """Known difference: RabbitMQ routes a dead letter by its `BCC` keys again."""
        arguments = self.queues[words.QUEUES[0]]["arguments"]
        keeps_keys = "x-dead-letter-exchange" in arguments and "x-dead-letter-routing-key" not in arguments
        return ["CC"] if keeps_keys else ["CC", "BCC"]

    def get(self) -> Operation:
        # Known difference: RabbitMQ counts earlier gets against a new prefetch for the channel.
        if not self.allows_get(queue := self.queue()) or self.has_channel_prefetch:
            return self.consume()
        return Call(self.seat(), "Basic.Get", {"queue": queue, "no_ack": self.chance(0.2)})

    def consume(self) -> Operation:
        self.serial += 1
        no_ack = self.chance(0.15)
        tag = f"c{self.serial}{NO_ACK_SUFFIX if no_ack else ''}"
        queue = self.queue()
        fields: Fields = {"queue": queue, "consumer_tag": tag, "no_ack": no_ack}
        if self.chance(0.1):
            fields["exclusive"] = True
        # Known difference: in RabbitMQ a priority chooses the single active consumer.
        if not self.argument(queue, "x-single-active-consumer") and self.chance(0.25):
            fields["arguments"] = {"x-priority": self.pick([-1, 1, 1, 5, 5, "high"])}
        seat = self.seat()
        # Known difference: how several consumers share a channel's prefetch.
        if self.has_channel_prefetch and any(other.seat == seat for other in self.consumers):
            return self.set_prefetch()
        self.consumers.append(Call(seat, "Basic.Consume", fields))
        return self.consumers[-1]

    def cancel(self) -> Operation:
        if not self.consumers:
            return self.set_prefetch()
        consume = self.pick(self.consumers)
        return Call(consume.seat, "Basic.Cancel", {"consumer_tag": consume.fields["consumer_tag"]})

    def set_prefetch(self) -> Operation:
        count, is_global = self.pick([0, 1, 1, 2, 3]), self.has_channel_prefetch and self.chance(0.7)
        return Call(self.seat(), "Basic.Qos", {"prefetch_count": count, "global_qos": is_global})

    def settle(self) -> Operation:
        pick = None if self.chance(0.02) else self.random.randrange(8)
        multiple, requeue = {"multiple": self.chance(0.3)}, {"requeue": self.chance(0.5)}
        # Known difference: RabbitMQ dead-letters the messages of one nack by priority.
        is_sorted = not requeue["requeue"] and any(
            self.argument(queue, "x-max-priority") and "x-dead-letter-exchange" in plan["arguments"]
            for queue, plan in self.queues.items()
        )
        seat = self.seat()
        return self.pick(
            [
                Settle(seat, "Basic.Ack", multiple, pick),
                Settle(seat, "Basic.Nack", requeue if is_sorted else multiple | requeue, pick),
                Settle(seat, "Basic.Reject", requeue, pick),
            ]
        )

    def end_transaction(self, seat: Seat | None = None) -> Operation:
        return Call(
            seat or self.pick(self.transactional), "Tx.Commit" if self.chance(0.75) else "Tx.Rollback", {}
        )

    def disturb(self) -> Operation:
        seat = self.seat()
        return self.pick(
            [
                Call(seat, "Basic.Recover", {"requeue": True}),
                Call(seat, "Channel.Close", words.CLOSE),
                Call(seat, self.pick(["Tx.Commit", "Tx.Rollback", "Confirm.Select"]), {}),
                Call(Seat(seat.connection, self.pick([CONFIRMING, TRANSACTIONAL])), "Tx.Select", {}),
                Disconnect(seat.connection),
            ]
        )
