"""librdkafka's mock cluster inside the test process, behind a proxy, with clients of its own."""

import ctypes
import socket
import struct
from collections.abc import Sequence
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, Message, Producer, TopicPartition, cimpl

from support import HOST, PATIENCE, pump_until, unique

from .kafka_gate import read_frame, sized
from .proxy import Proxy

# The wheel has no Python API for making topics or faults in the mock, but its librdkafka has one in C.
_library = ctypes.CDLL(cimpl.__file__)
_library.rd_kafka_new.restype = _library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
_library.rd_kafka_conf_new.restype = ctypes.c_void_p
_library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p

BROKER_ID = 1
PRODUCE, FETCH, OFFSET_COMMIT, JOIN_GROUP = 0, 1, 8, 11
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]


class Kafka:
    """One broker. It makes a topic of four partitions when a producer asks for an unknown one."""

    def __init__(self) -> None:
        conf = ctypes.c_void_p(_library.rd_kafka_conf_new())
        _library.rd_kafka_conf_set(conf, b"log_level", b"0", None, 0)
        self._owner = ctypes.c_void_p(_library.rd_kafka_new(0, conf, None, 0))
        self._cluster = ctypes.c_void_p(_library.rd_kafka_mock_cluster_new(self._owner, 1))
        self._call("group_initial_rebalance_delay_ms", 0)
        self.own_port = int(self._call("cluster_bootstraps").rpartition(b":")[2])
        self.proxy = Proxy(self.own_port)
        self.advertise(self.proxy.port)
        self._producers: dict[str, Producer] = {}
        self._consumers: list[Consumer] = []

    def advertise(self, port: int, host: str = HOST) -> None:
        """Tell clients that the broker is there."""
        self.address = f"{host}:{port}"
        self._call("broker_set_host_port", BROKER_ID, host.encode(), port)

    def create(self, topic: str, partitions: int = 1) -> None:
        assert self._call("topic_create", topic.encode(), partitions, 1) == 0

    def set_down(self) -> None:
        self._call("broker_set_down", BROKER_ID)

    def set_up(self) -> None:
        self._call("broker_set_up", BROKER_ID)

    def set_topic_error(self, topic: str, code: int) -> None:
        self._call("topic_set_error", topic.encode(), code)

    def fail_next(self, api_key: int, *codes: int) -> None:
        errors = (ctypes.c_int * len(codes))(*codes)
        self._call("push_request_errors_array", api_key, ctypes.c_size_t(len(codes)), errors)

    def produce(self, topic: str, *values: bytes | None, codec: str = "none", **fields: Any) -> None:
        """Returns when the broker has them."""
        if codec not in self._producers:
            self._producers[codec] = Producer(
                self._client({"compression.type": codec, "enable.idempotence": True})
            )
        errors = []
        for value in values:
            self._producers[codec].produce(
                topic, value, on_delivery=lambda error, _: errors.append(error), **fields
            )
        self._producers[codec].flush(PATIENCE)
        assert errors == [None] * len(values)

    def produce_header_name(self, topic: str, name: bytes) -> None:
        """A record with one empty header, whose name may be one that the Python client refuses."""
        _library.rd_kafka_brokers_add(self._owner, self.address.encode())
        # Each field of the record follows its rd_kafka_vtype_t, and 0 ends them.
        fields = [1, topic.encode(), 4, b"x", ctypes.c_size_t(1), 9, name, b"", ctypes.c_ssize_t(0), 0]
        assert _library.rd_kafka_producev(self._owner, *fields) == 0
        assert _library.rd_kafka_flush(self._owner, int(PATIENCE * 1000)) == 0

    def codec_of_first_batch(self, topic: str) -> str:
        """Clients hide it, so this sends a Fetch request of version 4 itself."""
        request = struct.pack(">hhih", FETCH, 4, 0, -1) + struct.pack(">iiiib", -1, 0, 0, 1 << 20, 0)
        request += struct.pack(">i", 1) + sized(topic.encode(), 2) + struct.pack(">iiqi", 1, 0, 0, 1 << 20)
        with socket.create_connection((HOST, self.own_port), PATIENCE) as broker:
            broker.sendall(sized(request))
            answer = read_frame(broker)
        batch = answer[48 + len(topic) :]
        return CODECS[batch[22] & 7]

    def read(self, topic: str, count: int, partitions: int = 1) -> list[Message]:
        """The first records of a topic."""
        consumer = self._consumer(unique())
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in range(partitions)])
        records: list[Message] = []

        def pump() -> None:
            records.extend(
                record for record in consumer.consume(count - len(records), 0.05) if not record.error()
            )

        pump_until(pump, lambda: len(records) >= count, f"{count} records in {topic}")
        return records

    def end(self, topic: str, partition: int = 0) -> int:
        return self._consumer(unique()).get_watermark_offsets(TopicPartition(topic, partition), PATIENCE)[1]

    def committed(self, group: str, topic: str, partitions: int = 1) -> Sequence[int | None]:
        consumer = self._consumer(group)
        found = consumer.committed([TopicPartition(topic, number) for number in range(partitions)], PATIENCE)
        self._consumers.pop().close()
        return [partition.offset if partition.offset >= 0 else None for partition in found]

    def commit(self, group: str, topic: str, offset: int) -> None:
        self._consumer(group).commit(offsets=[TopicPartition(topic, 0, offset)], asynchronous=False)

    def close(self) -> None:
        for consumer in self._consumers:
            consumer.close()
        self._producers.clear()
        self.proxy.close()
        self._call("cluster_destroy")
        _library.rd_kafka_destroy(self._owner)

    def _consumer(self, group: str) -> Consumer:
        settings = {"group.id": group, "enable.auto.commit": False, "fetch.wait.max.ms": 50}
        self._consumers.append(Consumer(self._client(settings)))
        return self._consumers[-1]

    def _client(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {"bootstrap.servers": self.address, "log_level": 0, **settings}

    def _call(self, function: str, *arguments: Any) -> Any:
        return getattr(_library, f"rd_kafka_mock_{function}")(self._cluster, *arguments)
