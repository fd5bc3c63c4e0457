import numpy as np

from tensortide.config.pipeline import PipelineConfig
from tensortide.sharding.routing import BUCKETS, BucketLoad
from tensortide_services.aggregator.router import Router
from tensortide_services.protocol.reports import Pane

WORKERS = {0: "a", 8: "b"}


def test_events_go_to_workers_once_a_window_is_large_and_there_are_any():
    router = Router(PipelineConfig(local_below=100))
    router.begin_epoch(WORKERS, list)
    for window in (0, 1):
        router.note_reported(Pane(0, window, 0, 0, 60))
    assert (router.routing, router.why_change(WORKERS, True)) == (None, None)
    router.note_reported(Pane(0, 1, 0, 0, 60))
    assert router.why_change({}, True) is None
    assert "large enough" in router.why_change(WORKERS, True)

    router.begin_epoch(WORKERS, list)
    assert (router.routing.shards, router.why_change(WORKERS, True)) == (2, None)
    assert "changed" in router.why_change({}, False)
    router.begin_epoch({}, list)
    assert router.routing is None


def test_uneven_shares_are_planned_again_once():
    router = Router(PipelineConfig(local_below=0))
    router.begin_epoch(WORKERS, list)
    on_first = np.frombuffer(router.routing.owners, "<u2") == 0
    load = BucketLoad([BUCKETS, 5], np.array([10 + 90 * on_first] * 2))
    assert router.note_load(load) > 1.8
    assert "uneven" in router.why_change(WORKERS, True)
    router.begin_epoch(WORKERS, list)
    assert router.note_load(load) < 1.01
    assert router.why_change(WORKERS, True) is None
