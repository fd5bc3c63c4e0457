"""The faults. Each strikes while windows are in progress, and returns once the cause has ended."""

import signal
import time
from functools import partial

from redis import Redis

from tensortide_services.dev.mock_cluster import ALL_BROKERS, MockCluster

BROKERS = 3
_ONE = {"partitioner": "a partitioner", "worker": "a worker", "aggregator": "the aggregator"}
_SHARED = ("partitioner", "worker")


def kill(run, role):
    run.services.forget(run.pick(role)).kill()
    run.services.start(role)


def terminate(run, role):
    _stop(run, role)
    run.services.start(role)


def _stop(run, role):
    process = run.pick(role)
    process.wait_for_log("serving metrics")
    assert run.services.forget(process).stop() == 0


def pause(run, role):
    process = run.pick(role)
    process.signal(signal.SIGSTOP)
    time.sleep(run.rng.uniform(0.1, 3.5))
    process.signal(signal.SIGCONT)


def add_or_remove(run, role):
    running = run.services.running[role]
    if len(running) == 1 or (len(running) == 2 and run.rng.random() < 0.5):
        sign = "serving partitions" if role == "worker" else "at work from"
        run.start_in_mid_stream(role, sign)
    elif run.rng.random() < 0.5:
        run.services.forget(run.pick(role)).kill()
    else:
        _stop(run, role)


def lose_all(run, role):
    count = len(run.services.running[role])
    for process in list(run.services.running[role]):
        run.services.forget(process).kill()
    run.feed(1)
    if role == "worker":
        run.catch_up()
    for _ in range(count):
        run.services.start(role)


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
    for topic in ("events", "dead-letters", "anomalies", "erasures", "windows", "work", "partials"):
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
    run.feed(2)
    run.catch_up()
    # A worker is not asked for a small window.
    request.unlink(missing_ok=True)


def fall_silent(run):
    """For longer than the default idle timeout."""
    time.sleep(5.5)


def backfill(run):
    run.script.backfill()
    if run.rng.random() < 0.5:
        time.sleep(run.rng.uniform(0, 0.3))
        kill(run, run.rng.choice([*run.services.running]))


def erase(run, then=None):
    """Some of the id's events have been learnt, and others wait."""
    run.guests.append(guest := f"guest{len(run.guests)}")
    for _ in range(3):
        run.script.visit(guest, 500 if run.is_exact else 0)
        run.feed(1)
    run.services.flush()
    run.catch_up()
    if run.is_exact:
        run.services.wait(run.is_at_rest)
    with Redis.from_url(run.redis.url) as client:
        client.save()
    command = run.services.start_command("erase", "user", guest)
    run.script.erase_guest(guest)
    if then == "kill":
        time.sleep(run.rng.uniform(0, 1.5))
        kill(run, run.rng.choice(["aggregator", "aggregator", "partitioner", "worker"]))
    assert command.wait(240) == 0, command.output
    if then == "roll back":
        run.redis.restart()


def run_a_stranger(run):
    """An aggregator of the same name, on another Kafka."""
    services = run.services
    with MockCluster() as elsewhere:
        services.configure(kafka={"bootstrap.servers": elsewhere.servers})
        stranger = services.forget(services.start("aggregator"))
        services.configure(kafka={"bootstrap.servers": services.servers})
        services.wait(lambda: "another Kafka" in stranger.output or "a gap" in stranger.output)
        run.feed(1)
        if run.rng.random() < 0.5:
            kill(run, "aggregator")
        run.catch_up()
        stranger.kill()


def replace_topic(run):
    """The new topic outgrows the stored offsets of a short run, and nothing may read it unasked."""
    services = run.services
    run.check_topic()
    partitioners = [services.forget(each) for each in list(services.running["partitioner"])]
    if run.kafka:
        roles = [role for role, processes in services.running.items() for _ in processes]
        for process in partitioners + [services.forget(each) for each in services.processes]:
            process.kill()
        run.kafka = run.enter_context(MockCluster(BROKERS))
        services.move_to(run.kafka.servers)
        for role in roles:
            services.start(role)
    else:
        services.delete_topic("events")
        assert {process.wait() for process in partitioners} == {1}
    run.script.replace_topic()
    run.feed(3)
    refusing = services.forget(services.start("partitioner"))
    assert refusing.wait(240) == 1 and "there is a gap" in refusing.output
    for _ in partitioners:
        services.start("partitioner", "--skip-gap")


KINDS = {
    **{f"kill {one}": partial(kill, role=role) for role, one in _ONE.items()},
    **{f"pause {one}": partial(pause, role=role) for role, one in _ONE.items()},
    "stop and start a service": lambda run: terminate(run, run.rng.choice([*run.services.running])),
    **{f"add or remove a {role}": partial(add_or_remove, role=role) for role in _SHARED},
    **{f"lose all {role}s": partial(lose_all, role=role) for role in _SHARED},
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
    "silence": fall_silent,
    "strays": lambda run: run.script.stray(),
    "a backfill": backfill,
    "an outlier": lambda run: run.script.outlier(),
    "late delivery": lambda run: run.script.next_window(delayed=0.3),
    "replace the topic": replace_topic,
    "an aggregator on another Kafka": run_a_stranger,
    "erase an id": erase,
    "erase an id, and kill a service meanwhile": partial(erase, then="kill"),
    "erase an id, then roll Redis back": partial(erase, then="roll back"),
}
NEED_THE_TEST_CLUSTER = ("one broker down", "all brokers down", "move leaders")
