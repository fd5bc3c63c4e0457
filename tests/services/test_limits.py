import signal
import time

import polars as pl

from tensortide.core.limits import MAX_ARROW_ROWS


def test_a_backlog_of_compressed_batches_is_unpacked_as_it_is_needed(deploy):
    deployment = deploy(partitions=2, pipeline={"local_below": 10**6})
    rows = pl.select(user=pl.repeat(1, MAX_ARROW_ROWS), item=1)
    batches = [
        rows.with_columns(t=t).write_ipc_stream(None, compression="zstd").getvalue()
        for t in range(5, 85, 10)
    ]
    for partition in (0, 1):
        deployment.send(batches, partition)
    deployment.flush()
    deployment.start_all()

    assert deployment.wait_for_events(16 * MAX_ARROW_ROWS).late == 0
    [partitioner] = deployment.running["partitioner"]
    assert partitioner.metric("stage_seconds_count", stage="decode") == 16


def test_a_slow_aggregator_slows_the_reading_and_an_overfull_window_loses_nothing(deploy):
    deployment = deploy(partitions=1, pipeline={"local_below": 10**6, "max_open_events": 30_000})
    deployment.start_all()
    partitioner, aggregator = deployment.processes
    partitioner.wait_for_log("at work from")
    aggregator.signal(signal.SIGSTOP)
    times = [*range(0, 200, 10), *[205] * 100_000]
    deployment.send({"user": n % 9, "item": 1, "t": t} for n, t in enumerate(times))
    deployment.flush()
    deployment.wait(lambda: partitioner.metric("events_read_total") > 15_000)
    time.sleep(0.5)
    assert partitioner.metric("events_read_total") < 70_000

    aggregator.signal(signal.SIGCONT)
    counts = deployment.wait_for_events(len(times))
    assert counts.windows == 21
    # The read that fills the window may bring 50,001 events.
    assert counts.late >= 100_000 - (30_000 + 50_001)
