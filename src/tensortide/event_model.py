"""EventModel: events learnt and questioned by their own ids, in one process."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import Any, Self

import msgspec

from tensortide.backends.devices import make_backend
from tensortide.client import Client
from tensortide.config.events import EventsConfig
from tensortide.config.root import Config, parse_config
from tensortide.core.settings import Settings
from tensortide.erasure.result import Erasure
from tensortide.errors import InputError
from tensortide.ingest.frames import read_frame
from tensortide.ingest.mapping.plan import RecordMapping
from tensortide.kernels.blas import one_blas_thread
from tensortide.query.modes import Id
from tensortide.query.sources import LocalSource
from tensortide.state import State
from tensortide.state.component_map import ComponentMap
from tensortide.state.schema.anomalies import ANOMALY_SETTINGS
from tensortide.state.schema.events import EVENTS
from tensortide.state.schema.model import SETTINGS
from tensortide.store.model_file import load_model
from tensortide.stream import Stream


class EventModel(Client):
    """Learns data frames of events, and answers every question that `Client` does.

    It learns what `tensortide fit` and the services learn from the same events, and saves the same
    model file. Threads may share a model; they take turns.

    Args:
        modes: The columns that hold ids.
        time: The column that holds each event's time.
        window: The length of a time step, such as `"1h"` or `"1w"`.
        retention: How many windows to keep. None keeps all.
        device: `"cpu"` or `"cuda"`.
        **keys: Any other key of a configuration's `[events]` and `[model]` tables, such as
            `value`, `where`, `rank` or `half_life`.

    Examples:
        >>> import polars as pl
        >>> from tensortide import EventModel
        >>> orders = pl.DataFrame(
        ...     {
        ...         "user": ["ann", "ann", "bob"],
        ...         "item": ["tea", "jam", "tea"],
        ...         "at": ["2026-03-02", "2026-03-03", "2026-03-10"],
        ...     }
        ... )
        >>> model = EventModel(modes=["user", "item"], time="at", window="1w", rank=4)
        >>> model.learn(orders).top("item", {"user": "bob"}, exclude_seen=True).ids
        ['jam']
    """

    def __init__(
        self,
        modes: Sequence[str],
        time: str,
        window: str,
        *,
        retention: int | None = None,
        device: str = "cpu",
        **keys: Any,
    ) -> None:
        events = {key: keys.pop(key) for key in EventsConfig.__struct_fields__ if key in keys}
        if unknown := keys.keys() - Settings.__struct_fields__:
            raise InputError(f"{min(unknown)!r} is a key of neither [events] nor [model]")
        names = [modes] if isinstance(modes, str) else list(modes)
        events |= {"modes": names, "time": time, "window": window}
        self._open(events, keys, None, retention, device)

    @classmethod
    def load(
        cls, path: str | PathLike[str], *, retention: int | None = None, device: str = "cpu"
    ) -> Self:
        """Go on from a file that `save`, `tensortide fit` or `tensortide export` wrote."""
        return cls.from_state(load_model(path), retention, device)

    @classmethod
    def from_state(cls, state: State, retention: int | None = None, device: str = "cpu") -> Self:
        """Go on from a stored state, which the model takes over."""
        if not EVENTS.exists(state):
            raise InputError("this model was made from indices; open it with StreamingCP.load")
        model = cls.__new__(cls)
        events, settings = msgspec.to_builtins([EVENTS.get(state), SETTINGS.get(state)])
        model._open(events, settings, state, retention, device)
        return model

    def _open(
        self,
        events: dict[str, Any],
        settings: dict[str, Any],
        state: State | None,
        retention: int | None,
        device: str,
    ) -> None:
        self._retention, self._device = retention, device
        if retention is not None:
            events = events | {"retention": retention}
        tables = {"name": "events", "events": events, "model": settings}
        if state and ANOMALY_SETTINGS.exists(state):
            tables["anomalies"] = msgspec.to_builtins(ANOMALY_SETTINGS.get(state))
        self._config: Config = parse_config(tables)
        RecordMapping(self._config.events)  # Refuses a wrong expression now.
        self._stream = Stream(self._config, state, keep_all=retention is None)
        self._stream.model.backend = make_backend(device)
        self._local = LocalSource(self._stream.state)
        self._attach(self._local)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_state, (self._stream.state, self._retention, self._device)

    def learn(self, frame: Any) -> Self:
        """Learn every window in a pandas, polars or Arrow frame, oldest first.

        Rows for a window that was learnt before correct it, as late events do. Rows that are no
        events are skipped with a warning, and counted in `status().rejected`.

        Raises:
            InputError: A column is missing, every row is faulty, or the first window is past
                `retention`. Nothing has been learnt.
            DivergedError: A window would have made the model non-finite. Only those before it
                have been learnt.
        """
        found = read_frame(self._config, frame)
        faults = "; ".join(
            f"{fault.reason} ({len(fault.rows):,}, from row {fault.rows[0]:,})"
            for fault in found.faults
        )
        if faults and not len(found.events):
            raise InputError(f"the frame has no events: {faults}")
        if faults:
            warnings.warn(f"rows skipped: {faults}", stacklevel=2)
        with self._changing() as stream:
            stream.learn(found.events)
            stream.count_rejected(found.rejected)
        return self

    def erase(self, mode: str | int, ids: Id | Iterable[Id]) -> Erasure:
        """Remove ids, with all that is kept of them. A later event starts one afresh.

        [Erasing](erasing.md) says what goes and what remains.

        Args:
            mode: Any mode but time.
            ids: One or many. Many in one call cost little more than one.

        Examples:
            >>> model = EventModel.load("shop.npz")
            >>> model.erase("customer", ["hiker7", "nobody"])
            Erasure(mode='customer', erased=['hiker7'], unknown=['nobody'])
        """
        with self._changing() as stream:
            return stream.erase(mode, ids)

    def resize(self, rank: int) -> ComponentMap:
        """Change the number of components, keeping what was learnt, as `StreamingCP.resize` does.

        Raises:
            InputError: The rank is out of range.
        """
        with self._changing() as stream:
            return stream.resize(rank)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model file that `load`, `Client.from_file` and every command open."""
        with self._lock:
            self._stream.model.save(path)

    @contextmanager
    def _changing(self) -> Iterator[Stream]:
        with self._lock, one_blas_thread():
            try:
                yield self._stream
            finally:
                self._local.changed()
