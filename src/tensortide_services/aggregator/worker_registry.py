"""Which workers are alive, and which partitions their consumer group has given them."""

from tensortide_services.protocol.work import Heartbeat

# While the aggregator was busy or paused, it was not listening.
_LONGEST_LISTEN = 0.5


class WorkerRegistry:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._holders: dict[int, str] = {}
        self._claims: dict[str, list[int]] = {}
        self._silence: dict[str, float] = {}
        self.workers: dict[int, str] = {}
        """By one partition of each, so that any number of them get even shares."""

    def note(self, heartbeat: Heartbeat) -> None:
        worker, partitions = heartbeat.worker, heartbeat.partitions
        self._silence[worker] = 0.0
        # One that is too busy to notice a rebalance goes on naming the partitions that it had.
        if self._claims.get(worker) != partitions:
            self._claims[worker] = partitions
            self._holders |= dict.fromkeys(partitions, worker)
            self._choose()

    def advance(self, seconds: float) -> None:
        for worker in list(self._silence):
            self._silence[worker] += min(seconds, _LONGEST_LISTEN)
            if self._silence[worker] > self._timeout:
                del self._silence[worker], self._claims[worker]
                for other, partitions in self._claims.items():
                    self._holders |= {p: other for p in partitions if self._holders[p] == worker}
                self._choose()

    def still_hold(self, workers: dict[int, str]) -> bool:
        return all(self._holders.get(p) == w and w in self._claims for p, w in workers.items())

    def _choose(self) -> None:
        first: dict[str, int] = {}
        for partition, worker in sorted(self._holders.items()):
            if worker in self._claims:
                first.setdefault(worker, partition)
        self.workers = {partition: worker for worker, partition in first.items()}
