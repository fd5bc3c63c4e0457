"""librdkafka's test cluster: Kafka's protocol on loopback, served by a thread of this process.

It keeps only the last 5 MiB of each partition, in memory, so it is no place for real data.
"""

import ctypes
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from typing import Self

from confluent_kafka import KafkaError, KafkaException, cimpl

ALL_BROKERS = -1
_PRODUCE_API_KEY = 0


# The extension module is linked to librdkafka, so the library's symbols are found through it.
_library = ctypes.CDLL(cimpl.__file__)
_library.rd_kafka_conf_new.restype = c_void_p
_library.rd_kafka_new.restype = c_void_p
_library.rd_kafka_mock_cluster_new.restype = c_void_p
_library.rd_kafka_mock_cluster_bootstraps.restype = c_char_p


class MockCluster:
    """Runs until `close` or the end of a `with` block. Brokers are numbered from 1.

    A topic that is used before `create_topic` gets 4 partitions.
    """

    def __init__(self, brokers: int = 1) -> None:
        settings = c_void_p(_library.rd_kafka_conf_new())
        # Hides the notice that the client which owns the cluster has no brokers of its own.
        _library.rd_kafka_conf_set(settings, b"log_level", b"3", None, c_size_t(0))
        self._owner = c_void_p(_library.rd_kafka_new(0, settings, None, c_size_t(0)))
        self._cluster = c_void_p(_library.rd_kafka_mock_cluster_new(self._owner, brokers))
        self._brokers = brokers
        self.servers: str = _library.rd_kafka_mock_cluster_bootstraps(self._cluster).decode()
        self.set_initial_rebalance_delay(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        _library.rd_kafka_mock_cluster_destroy(self._cluster)
        _library.rd_kafka_destroy(self._owner)

    def create_topic(self, topic: str, partitions: int) -> None:
        """The cluster does not answer CreateTopics requests; this takes their place."""
        self._call("topic_create", topic.encode(), partitions, self._brokers)

    def set_down(self, broker: int = ALL_BROKERS) -> None:
        """Drop its connections and refuse new ones. Its partitions do not move."""
        self._call("broker_set_down", broker)

    def set_up(self, broker: int = ALL_BROKERS) -> None:
        self._call("broker_set_up", broker)

    def set_round_trip(self, milliseconds: int, broker: int = ALL_BROKERS) -> None:
        self._call("broker_set_rtt", broker, milliseconds)

    def set_leader(self, topic: str, partition: int, broker: int) -> None:
        self._call("partition_set_leader", topic.encode(), partition, broker)

    def fail_produce_requests(self, errors: Sequence[int]) -> None:
        """Answer the next produce requests with these KafkaError codes, one each."""
        codes = (c_int * len(errors))(*errors)
        _library.rd_kafka_mock_push_request_errors_array(
            self._cluster, ctypes.c_int16(_PRODUCE_API_KEY), c_size_t(len(errors)), codes
        )

    def set_initial_rebalance_delay(self, milliseconds: int) -> None:
        """How long a new group waits for more members."""
        _library.rd_kafka_mock_group_initial_rebalance_delay_ms(self._cluster, milliseconds)

    def _call(self, function: str, *arguments: bytes | int) -> None:
        if code := getattr(_library, f"rd_kafka_mock_{function}")(self._cluster, *arguments):
            raise KafkaException(KafkaError(code))
