"""Learning a closed batch, here or with the workers, or rejecting it."""

import numpy as np

from tensortide.errors import DivergedError, InputError, ShardLost
from tensortide.ingest.events.indexer import Indexer, Window
from tensortide.sharding.coordinator import index_shards
from tensortide.sharding.packets import unpack
from tensortide.stream import Stream
from tensortide_services.aggregator.exchange import Exchange
from tensortide_services.aggregator.open_windows import OpenWindow
from tensortide_services.aggregator.rejector import EXPIRED, STRAY, Rejector
from tensortide_services.aggregator.remote_batch import RemoteBatch
from tensortide_services.aggregator.reporter import Reporter
from tensortide_services.aggregator.router import Router
from tensortide_services.aggregator.trigger import ClosedBatch
from tensortide_services.protocol.reports import Pane
from tensortide_services.runtime.metrics import Metric
from tensortide_services.runtime.service import Restart, Service


class BatchLearner:
    def __init__(
        self,
        service: Service,
        stream: Stream,
        exchange: Exchange,
        rejector: Rejector,
        reporter: Reporter,
    ) -> None:
        self._config, self._metrics, self._stream = service.config, service.metrics, stream
        self._exchange, self._rejector, self._reporter = exchange, rejector, reporter
        self.indexer = Indexer(self._config, stream.state)
        self.router = Router(self._config.pipeline)

    def is_learnt(self, start: int) -> bool:
        return self.indexer.has_row(start)

    def learn(self, batch: ClosedBatch, epoch: str) -> None:
        """Afterwards each of its events is counted, or the rejector has it."""
        starts, kept = [window.start for window in batch.windows], []
        for window, is_expired in zip(
            batch.windows, self.indexer.expired(np.array(starts)), strict=True
        ):
            if batch.is_stray:
                self._rejector.add(window.ranges, *STRAY)
            elif is_expired:
                self._rejector.add(window.ranges, *EXPIRED)
            else:
                kept.append(window)
        try:
            self._apply(_panes(kept), epoch, batch.is_unfinished)
        except (DivergedError, InputError) as error:
            # The indexer may have numbered ids that the model has not taken.
            self.indexer = Indexer(self._config, self._stream.state)
            for window in kept:
                self._rejector.add(window.ranges, "refused", str(error))
        except ShardLost as error:
            raise Restart(str(error)) from None
        if self.router.workers:
            self._remote(_panes(batch.windows), epoch).release()
        self.router.note_closed(starts)

    def _apply(self, panes: list[Pane], epoch: str, is_unfinished: bool) -> None:
        if events := sum(pane.events for pane in panes):
            with self._metrics.timing("index"):
                window = self._index(panes, events, epoch)
            with self._metrics.timing("solve"):
                progress = self._stream.apply(window._replace(unfinished=is_unfinished))
            self._reporter.note_window(window, progress)
        if dead := sum(pane.dead for pane in panes):
            self._stream.count_rejected(dead)

    def _index(self, panes: list[Pane], events: int, epoch: str) -> Window:
        if not self.router.workers:
            return self.indexer.index(unpack([pane.packet for pane in panes if pane.packet]))
        remote = self._remote(panes, epoch)
        if events < self._config.pipeline.local_below:
            return self.indexer.index(unpack(remote.fetch()))
        window, load = index_shards(self.indexer, remote, len(self.router.workers))
        self._metrics(Metric.PARTITION_IMBALANCE_RATIO).set(self.router.note_load(load))
        return window

    def _remote(self, panes: list[Pane], epoch: str) -> RemoteBatch:
        return RemoteBatch(self._exchange, epoch, self.router.workers, panes)


def _panes(windows: list[OpenWindow]) -> list[Pane]:
    return [pane for window in windows for _, pane in window.panes]
