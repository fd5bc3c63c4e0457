"""The services on topics that exist already, with nested messages and a filter."""

import json

import numpy as np

from tensortide.ingest.files.reading import EventFile
from tensortide.state.decomposition import Decomposition
from tensortide.stream import fit_events

MAPPING = {
    "modes": ["after.buyer.id", "after.lines.sku"],
    "time": "source.ts_ms",
    "where": "op = 'c'",
    "explode": "after.lines",
}


def change(number):
    after = {"buyer": {"id": number % 7}, "lines": [{"sku": f"s{number % 5}"}, {"sku": "bag"}]}
    record = {"op": "c", "after": after} if number % 3 else {"op": "d", "after": None}
    return record | {"source": {"ts_ms": 1_700_000_000_000 + 500 * number}}


def test_two_existing_topics_give_the_model_that_fit_does(deploy, kafka, name, tmp_path):
    topics, changes = [f"{name}-eu.orders", f"{name}-us.orders"], list(map(change, range(60)))
    for topic in topics:
        kafka.create_topic(topic, 1)
    deployment = deploy(events=MAPPING | {"topics": topics})
    for first, topic in enumerate(topics):
        deployment.send([*changes[first::2], None], topic=topic)
    deployment.send([changes[1] | {"source": {}, "after": {"lines": [{}]}}], topic=topics[0])
    deployment.flush()
    deployment.start_all()
    deployment.wait_for_events(80, rejected=1)

    assert deployment.running["partitioner"][0].metric("events_filtered_total") >= 22
    (tmp_path / "changes.json").write_text(json.dumps(changes))
    found = EventFile(tmp_path / "changes.json").read(deployment.config)
    fitted, served = fit_events(deployment.config, found.events), deployment.store.load()
    assert served.ids == fitted.state.ids
    for ours, theirs in zip(Decomposition(served).factors, fitted.model.factors, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-8)
