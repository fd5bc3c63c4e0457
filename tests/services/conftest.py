import pytest

from support.deployment import Deployment
from tensortide_services.dev.mock_cluster import MockCluster


@pytest.fixture
def deploy(request, tmp_path, name, redis_url):
    """Makes a Deployment, on `kafka` unless told otherwise. A failed test shows the logs."""

    def make(cluster=None, redis=redis_url, partitions=None, **tables):
        cluster = cluster or request.getfixturevalue("kafka")
        if partitions:
            cluster.create_topic(f"{name}.events", partitions)
        quick = isinstance(cluster, MockCluster)
        deployment = Deployment(tmp_path, name, cluster.servers, redis, quick, **tables)
        # Finalizers of the test itself run before those of its fixtures, such as the cluster.
        request.node.addfinalizer(deployment.close)
        return deployment

    yield make
    for log in sorted(tmp_path.glob("*.log")):
        print(f"--- {log.name}\n{log.read_text()[-4000:]}")
