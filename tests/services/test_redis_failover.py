import pytest

from support.redis_failover import WithCluster, WithSentinel


def events(window):
    return [{"user": n % 7, "item": n % 5, "t": 10 * window + n % 10} for n in range(50)]


@pytest.mark.parametrize("kind", [WithSentinel, WithCluster])
def test_each_event_counts_once_when_a_replica_that_was_behind_takes_over(
    kind, deploy, tmp_path, cleanup
):
    servers = cleanup.enter_context(kind(tmp_path))
    deployment = deploy(redis=servers.url, partitions=1, pipeline={"local_below": None})
    deployment.start_all()
    deployment.send(events(0))
    deployment.wait_for_events(50)
    servers.cut_off_replica()
    deployment.send(events(1))
    deployment.wait_for_events(100)

    servers.primary.kill()
    deployment.send(events(2))
    assert deployment.wait_for_events(150).windows == 3
