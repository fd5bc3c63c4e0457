import json
import signal
import subprocess
import sys
from collections import Counter

import pytest

from tensortide.errors import InputError
from tensortide.ingest.events.decoder import Decoder
from tensortide_services.kafka.sender import EventSender

EVENTS = 1000
# Signals itself in the middle of a lot, when some partitions have more of it than others.
INTERRUPTED = """
import itertools, os, sys
from tensortide.ingest.files import messages
from tensortide_services.cli.app import main
from tensortide_services.kafka.sender import EventSender

number, last = int(sys.argv.pop()), int(sys.argv.pop())
messages._MESSAGES_AT_ONCE, send, calls = 100, EventSender.send, itertools.count(1)

def interrupted(self, payload, partition, headers):
    call = next(calls)
    if call < last - 40 or partition != 1:
        send(self, payload, partition, headers)
    if call == last:
        self.flush()
        os.kill(os.getpid(), number)

EventSender.send = interrupted
main()
"""


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "events.csv"
    path.write_text("user,item,t\n" + "".join(f"u{n},i,{n // 9}\n" for n in range(EVENTS)))
    return path


def times_in_topic(deployment):
    """How many events the topic has once, twice and so on."""
    payloads = [message.value() for message in deployment.read_topic("events")]
    users = Decoder(deployment.config).decode(payloads).events.ids[0].tolist()
    return Counter(Counter(users).values())


def test_an_interrupted_file_is_finished_and_sent_twice_only_on_purpose(deploy, cli, file):
    deployment = deploy(partitions=3)
    produce = "produce", file, "--config", deployment.path, "--json"

    def interrupt(after, number):
        command = [sys.executable, "-c", INTERRUPTED, *produce, str(after), str(int(number))]
        return subprocess.run(command, capture_output=True, text=True)

    stopped = interrupt(150, signal.SIGTERM)
    assert stopped.returncode != 0
    assert "at least 100 of 1,000 events" in stopped.stderr
    assert interrupt(430, signal.SIGKILL).returncode == -signal.SIGKILL
    before = times_in_topic(deployment)[1]
    assert 500 < before < 600

    rest = json.loads(cli(*produce, "--arrow").stdout)
    assert (rest["events"], rest["sent_before"]) == (EVENTS - before, before)
    assert "--again" in cli(*produce).stderr
    assert times_in_topic(deployment) == {1: EVENTS}
    cli(*produce, "--again", "--arrow")
    assert times_in_topic(deployment) == {2: EVENTS}


def test_one_of_several_topics_has_to_be_chosen(deploy, kafka, name):
    topics = [f"{name}-orders", f"{name}-returns"]
    config = deploy(events={"topics": topics}).config
    for topic in topics:
        kafka.create_topic(topic, 1)
    with pytest.raises(InputError, match="--topic"):
        EventSender(config)
    with EventSender(config, topics[1]) as sender:
        assert sender.topic.name == topics[1]
