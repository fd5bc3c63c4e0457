"""What the services learn from a consumer group's offsets."""

from contextlib import closing

from support.deployment import DEFAULTS
from tensortide.config.root import parse_config
from tensortide_services.dev.process import wait_until
from tensortide_services.kafka.clients import new_consumer
from tensortide_services.kafka.credit import Credit
from tensortide_services.kafka.sources import Log, committed_origins
from tensortide_services.kafka.topics import SCRATCH_SECONDS
from tensortide_services.kafka.writer import Writer


def config_for(cluster):
    cluster.create_topic("shop.windows", 1)
    kafka = {"bootstrap.servers": cluster.servers}
    return parse_config({"name": "shop", "events": DEFAULTS["events"], "kafka": kafka})


def test_a_sender_does_not_wait_for_messages_that_retention_has_deleted(mock_kafka):
    config, now = config_for(mock_kafka), [0]
    credit = Credit(new_consumer(config, "aggregator"), "shop.windows", 1500, lambda: now[0])
    with closing(credit), closing(Writer(config, lambda: None, credit.note_delivery)) as writer:
        assert credit.spend(0, 1000)
        writer.write("shop.windows", 0, bytes(1000))
        writer.flush()
        assert not credit.spend(0, 1000)
        now[0] = SCRATCH_SECONDS + 1
        wait_until(lambda: credit.spend(0, 1000))


def test_a_distant_cluster_has_time_to_tell_of_a_group(mock_kafka):
    config = config_for(mock_kafka)
    mock_kafka.set_round_trip(600)
    assert not committed_origins(config, [Log("shop.windows", "", 0, range(0))])
