"""The steps of a sequence. Each can be played in any state, so a sequence can lose any of its steps."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

# Stands in a name for a prefix that is new each time a sequence is played.
PREFIX = "~"
# Ends the tag of each consumer that does not acknowledge.
NO_ACK_SUFFIX = "-no-ack"
# A channel's number says which mode it is put in when it is opened.
CONFIRMING, PLAIN, TRANSACTIONAL, SPARE = 1, 2, 3, 4

Fields = dict[str, Any]


class Seat(NamedTuple):
    connection: int
    channel: int

    def __repr__(self) -> str:
        return f"{self.connection}.{self.channel}"


@dataclass(frozen=True)
class Call:
    """A method that has a reply, named as in `pika.spec`."""

    seat: Seat
    method: str
    fields: Fields


@dataclass(frozen=True)
class Publish:
    seat: Seat
    fields: Fields
    properties: Fields
    body: str


@dataclass(frozen=True)
class Settle:
    """`pick` chooses among the channel's unsettled deliveries. `None` is a tag that was never given."""

    seat: Seat
    method: Literal["Basic.Ack", "Basic.Nack", "Basic.Reject"]
    fields: Fields
    pick: int | None


@dataclass(frozen=True)
class Drain:
    """Gets messages until the queue is empty."""

    seat: Seat
    queue: str


@dataclass(frozen=True)
class Disconnect:
    connection: int


Operation = Call | Publish | Settle | Drain | Disconnect
