import json

import numpy as np
from confluent_kafka import Consumer, TopicPartition

from tensortide.config.root import load_config
from tensortide.ingest.events.decoder import Decoder
from tensortide.stream import fit_events

ROWS = [f"u{n % 5},{n % 3},2020-01-0{1 + n % 4}\n" for n in range(40)]
FILE = "User,Item,At\n" + "".join(ROWS) + "\x1b[31m,1,never\n"
MODEL = "--rank", 2, "--loss", "gaussian", "--solver", "dtd"


def consume(kafka, name, count):
    with Consumer({"bootstrap.servers": kafka.servers, "group.id": name}) as consumer:
        topic = f"{name}.events"
        partitions = consumer.list_topics(topic, 60).topics[topic].partitions
        consumer.assign([TopicPartition(topic, partition, 0) for partition in partitions])
        return [message.value() for message in consumer.consume(count, 60)]


def test_fit_and_produce_give_one_model(cli, kafka, name, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text(
        f'name = "{name}"\nkafka."bootstrap.servers" = "{kafka.servers}"\n'
        'events = {modes = ["user", "item"], time = "at", window = "1d"}\n'
        'model = {rank = 2, loss = "gaussian", solver = "dtd"}\n'
    )
    options = "--modes", "user,item", "--time", "at", "--window", "1d", *MODEL
    fitted = cli("fit", "-", *options, "--out", tmp_path / "model.npz", "--json", input=FILE)
    summary = json.loads(fitted.stdout)
    assert [summary[key] for key in ("events", "rejected", "windows")] == [40, 1, 4]
    assert summary["shape"] == [5, 3, 4]
    assert "skipped 1 row" in fitted.stderr
    assert "\x1b" not in fitted.stderr

    sent = cli("produce", "-", "--config", config, "--json", input=FILE)
    assert json.loads(sent.stdout) == {"events": 40, "rejected": 1}
    payloads = consume(kafka, name, 40)
    settings = load_config(config)
    stream = fit_events(settings, Decoder(settings).decode(payloads).events)
    with np.load(tmp_path / "model.npz") as saved:
        assert saved["ids_0"].tolist() == stream.state.ids[0]
        for mode, factor in enumerate(stream.model.factors):
            np.testing.assert_array_equal(saved[f"factor_{mode}"], factor)


def test_fit_says_what_is_wrong_before_it_starts(cli, tmp_path):
    file = tmp_path / "events.csv"
    file.write_text(FILE)
    options = "--modes", "user", "--time", "at", "--window", "1d"
    for arguments, cause in (
        (("--modes", "user"), "give --time, --window"),
        ((*options, "--value", "item"), "--value needs --missing"),
        ((*options, "--out", file), "overwrite the input"),
    ):
        result = cli("fit", file, *arguments, check=False)
        assert result.returncode == 1
        assert cause in result.stderr
    assert file.read_text() == FILE


def test_fit_evaluate_and_produce_take_the_mapping_as_options(cli, kafka, name, tmp_path):
    for day in (1, 2, 3):
        lines = [{"sku": f"s{n}"} for n in range(day + 1)]
        orders = [
            {"op": op, "by": {"id": 7}, "on": f"2020-01-0{day}", "lines": lines} for op in "cd"
        ]
        (tmp_path / f"{day}.json").write_text(json.dumps(orders))
    mapping = "--where", "op = 'c'", "--explode", "lines", "--start", "2020-01-02"
    mapping += "--field", "user='u' || by.id", "--field", "item=lines.sku", "--field", 'at="on"'
    arguments = *sorted(tmp_path.glob("*.json")), *mapping, "--json"
    options = "--modes", "user,item", "--time", "at", "--window", "1d", *MODEL
    summary = json.loads(cli("fit", *arguments, *options).stdout)
    assert [summary[key] for key in ("events", "filtered", "shape")] == [7, 11, [1, 4, 2]]
    assert json.loads(cli("evaluate", *arguments, *options).stdout)["events"] == 7

    config = tmp_path / "config.toml"
    config.write_text(
        f'name = "{name}"\nkafka."bootstrap.servers" = "{kafka.servers}"\n'
        'events = {modes = ["user", "item"], time = "at", window = "1d"}\n'
    )
    cli("produce", *arguments, "--config", config)
    sent = list(map(json.loads, consume(kafka, name, 7)))
    assert {"user": "u7", "item": "s3", "at": "2020-01-03T00:00:00Z"} in sent


def test_a_service_refuses_a_wrong_expression_before_it_connects(cli, kafka, redis_url, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text(
        f'name = "shop"\nkafka."bootstrap.servers" = "{kafka.servers}"\nredis.url = "{redis_url}"\n'
        'events = {modes = ["user"], time = "at", window = "1d", where = "op = "}\n'
    )
    result = cli("partitioner", "--config", config, check=False)
    assert result.returncode == 1
    assert result.stderr.startswith("error: [events] where = 'op = ': ")
