"""What an operator relies on: readiness, a clean stop and sharing servers."""

import json

from support.deployment import Deployment

EVENT = {"user": "a", "item": "x", "t": 1}
LOCAL = {"local_below": 10**6}


def wait_for_readiness(deployment, process, text):
    deployment.wait(lambda: text in process.get("/readyz")[1])
    assert process.get("/readyz")[0] == (200 if text == "ok" else 503)
    assert process.get("/livez")[0] == 200


def test_services_wait_for_what_is_down_and_say_so(deploy, mock_kafka, start_redis):
    redis = start_redis({"requirepass": "hunter2"})
    deployment = deploy(mock_kafka, redis.url.replace("//", "//:hunter2@"))
    redis.kill()
    mock_kafka.set_down()
    both = deployment.start("partitioner"), deployment.start("aggregator")
    for awaited, mend in [("Kafka", mock_kafka.set_up), ("Redis", redis.start)]:
        for process in both:
            wait_for_readiness(deployment, process, f"waiting for {awaited}")
        mend()
    deployment.send([EVENT])
    worker = deployment.start("worker")
    deployment.wait_for_events(1)
    for process in deployment.processes:
        wait_for_readiness(deployment, process, "ok")

    mock_kafka.set_down()
    wait_for_readiness(deployment, worker, "waiting for Kafka")
    assert worker.metric("ready") == 0
    for process in deployment.processes:
        assert process.stop() == 0
        entries = [json.loads(line) for line in process.output.splitlines()]
        assert {entry["model"] for entry in entries} == {deployment.name}
        assert "hunter2" not in process.output


def test_models_share_kafka_and_redis(deploy, kafka, redis_url, tmp_path):
    first = deploy(pipeline=LOCAL)
    (tmp_path / "second").mkdir()
    second = Deployment(
        tmp_path / "second", f"{first.name}-2", kafka.servers, redis_url, False, pipeline=LOCAL
    )
    with second:
        for deployment, users in [(first, "ab"), (second, "cde")]:
            deployment.send([EVENT | {"user": user} for user in users])
            deployment.start("partitioner")
            deployment.start("aggregator")
        for deployment, users in [(first, "ab"), (second, "cde")]:
            deployment.wait_for_events(len(users))
            assert deployment.store.load().ids[0] == list(users)
