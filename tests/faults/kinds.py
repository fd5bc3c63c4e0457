"""The faults. Each strikes while windows are in progress, and returns once the cause has ended."""

import signal
import time
from functools import partial

from redis import Redis

from tensortide_services.dev.mock_cluster import ALL_BROKERS

BROKERS = 3


def kill(run, role):
    run.services.forget(run.pick(role)).kill()
    run.services.start(role)


def terminate(run, role):
    process = run.pick(role)
    process.wait_for_log("serving metrics")
    assert run.services.forget(process).stop() == 0
    run.services.start(role)


def pause(run, role):
    process = run.pick(role)
    process.signal(signal.SIGSTOP)
    time.sleep(run.rng.uniform(0.1, 4))
    process.signal(signal.SIGCONT)


def change_workers(run):
    workers = run.services.running["worker"]
    if len(workers) == 1 or (len(workers) == 2 and run.rng.random() < 0.5):
        run.start_in_mid_stream("worker", "serving partitions")
    else:
        run.services.forget(run.pick("worker")).kill()


def run_two(run, role):
    run.start_in_mid_stream(role, "at work from")
    run.feed(2)
    time.sleep(run.rng.uniform(0, 0.5))
    run.services.forget(run.pick(role)).kill()


def wake_a_replaced_one(run, role):
    old = run.pick(role)
    old.signal(signal.SIGSTOP)
    run.services.start(role)
    run.feed(1)
    run.catch_up()
    run.feed(3)
    old.signal(signal.SIGCONT)
    run.catch_up()
    run.services.forget(run.pick(role)).kill()


def take_down(run, everything):
    broker = ALL_BROKERS if everything else run.rng.randint(1, BROKERS)
    run.kafka.set_down(broker)
    run.feed(1)
    time.sleep(run.rng.uniform(0.1, 3))
    run.kafka.set_up(broker)


def move_leaders(run):
    for topic in ("events", "dead-letters", "anomalies", "windows", "work", "partials"):
        for partition in range(4):
            broker = run.rng.randint(1, BROKERS)
            run.kafka.set_leader(f"{run.services.name}.{topic}", partition, broker)


def restart_redis(run, earlier):
    with Redis.from_url(run.redis.url) as client:
        client.save()
    if earlier:
        run.feed(2)
        run.catch_up()
        run.feed(run.rng.choice([0, 2]))
    run.redis.kill()
    time.sleep(run.rng.uniform(0, 1))
    run.redis.start()


def fill_redis(run):
    with Redis.from_url(run.redis.url) as client:
        client.config_set("maxmemory", 1)
        run.feed(1)
        run.services.wait(lambda: "Redis" in run.pick("aggregator").get("/readyz")[1])
        time.sleep(run.rng.uniform(0, 1))
        client.config_set("maxmemory", 0)


def solve_slowly(run, role):
    request = run.services.folder / f"slow-{role}"
    request.touch()
    run.feed(1)
    run.services.wait(lambda: not request.exists())


KINDS = {
    **{f"kill the {role}": partial(kill, role=role) for role in ("partitioner", "aggregator")},
    "kill a worker": partial(kill, role="worker"),
    **{f"pause the {role}": partial(pause, role=role) for role in ("partitioner", "aggregator")},
    "pause a worker": partial(pause, role="worker"),
    "stop and start a service": lambda run: terminate(run, run.rng.choice([*run.services.running])),
    "add or remove a worker": change_workers,
    "two partitioners, then kill one": partial(run_two, role="partitioner"),
    "two aggregators, then kill one": partial(run_two, role="aggregator"),
    "wake a replaced partitioner, then kill one": partial(wake_a_replaced_one, role="partitioner"),
    "wake a replaced aggregator, then kill one": partial(wake_a_replaced_one, role="aggregator"),
    "one broker down": partial(take_down, everything=False),
    "all brokers down": partial(take_down, everything=True),
    "move leaders": move_leaders,
    "restart Redis": partial(restart_redis, earlier=False),
    "restart Redis at an earlier version": partial(restart_redis, earlier=True),
    "fill Redis": fill_redis,
    "worker outlasts the poll interval": partial(solve_slowly, role="worker"),
    "aggregator outlasts the poll interval": partial(solve_slowly, role="aggregator"),
}
