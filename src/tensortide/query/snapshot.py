"""Answering from a frozen model, with the users' rows and histories read from Redis as needed."""

from collections.abc import Iterator
from copy import copy
from typing import Self

import numpy as np

from tensortide.core.id_spelling import respell
from tensortide.errors import StoreError
from tensortide.query import status
from tensortide.query.held_parts import ranked_parts
from tensortide.query.histories import RANKING_PARTS, Pair, recorded_modes, recorded_with
from tensortide.query.open_items import users_of_unknown
from tensortide.query.sources import LocalSource
from tensortide.query.timeline import Timeline
from tensortide.query.view import View
from tensortide.ranking.scoring import Filters
from tensortide.state.history import LAST, as_stamps
from tensortide.state.schema.ranking import EXTENT, side_keys
from tensortide.store.remote_parts import RemoteIds
from tensortide.store.remote_reader import FetchedHistories, NotHeld, RemoteReader
from tensortide.store.snapshots import FrozenModel

_LARGE_ROUND = 64


class SnapshotView(View):
    """Threads share its caches, each through a `session` of its own."""

    def __init__(self, model: FrozenModel, earlier: "SnapshotView | None" = None) -> None:
        super().__init__(model.state)
        self.model = model
        self._begin()
        if earlier and model.reader and model.reader is earlier.model.reader:
            self._cache = earlier._cache
        if earlier and model.lineage and model.lineage == earlier.model.lineage:
            for mode, index in enumerate(earlier._indexes):
                if self._holds(f"ids:{mode}"):
                    self._indexes[mode] = index.for_later(self.state)

    def prepare(self) -> None:
        """Work out what the first rankings would otherwise wait for."""
        Timeline.of(self)
        for mode in range(len(self.state.ids)):
            if self._holds(f"ids:{mode}"):
                self.find(mode, [])
        for pair in self._ranked_pairs():
            nothing = pair.entries(np.array([-1]))[1]
            pasts = [pair.features.history(nothing, np.arange(count)) for count in (0, 1)]
            for past in *pasts, pair.histories(np.full(_LARGE_ROUND, -1)):
                pair.scorer.best(past, {}, 1, Filters(), False)

    def prepare_open_events(self) -> None:
        """Likewise, once `open_events` has been set."""
        for pair in self._ranked_pairs():
            self.open_events.of_ids(pair.user_mode, [""])
            users_of_unknown(pair)

    def session(self) -> Self:
        """The same view, with nothing fetched yet."""
        session = copy(self)
        session._begin()
        return session

    def require(self, parts: tuple[str, ...] | list[str]) -> None:
        if missing := [part for part in parts if not self._holds(part)]:
            raise NotHeld(*missing)

    def require_ranked(self, mode: int) -> None:
        self.require(self._ranked_parts(mode))

    def prefetch(self, modes: tuple[int, int], ids: list[str]) -> None:
        """The rows and histories of ids of the first mode, in one round trip. If Redis does not
        answer, they count as having no history."""
        mode = modes[0]
        if not self._holds(f"ids:{mode}"):
            wanted = list(dict.fromkeys(map(respell, ids)))
            fetched = self._fetch(modes, wanted, None) if wanted else None
            rows = fetched.rows.tolist() if fetched else [-1] * len(wanted)
            self._found.update(zip([(mode, id) for id in wanted], rows, strict=True))
        elif not self._holds(side_keys(*modes).log.part):
            self._fetched(modes, self.find(mode, ids), None)

    def find(self, mode: int, ids: list[str]) -> np.ndarray:
        if self._holds(f"ids:{mode}"):
            return super().find(mode, ids)
        keys = [(mode, respell(id)) for id in ids]
        if missing := [key for key in dict.fromkeys(keys) if key not in self._found]:
            rows = self._reader.rows(mode, [id for _, id in missing])
            self._found.update(zip(missing, rows.tolist(), strict=True))
        return np.array([self._found[key] for key in keys], np.int64)

    def ids(self, mode: int, rows: np.ndarray) -> list[str]:
        names: object = self.state.ids[mode] if self.state.ids else None
        return names.of(rows.tolist()) if isinstance(names, RemoteIds) else super().ids(mode, rows)

    def gaps(self, mode: int) -> np.ndarray:
        """With the rows that a later history has shown to be erased."""
        gaps = super().gaps(mode)
        return np.append(gaps, self._freed[mode]) if mode in self._freed else gaps

    def history_lengths(self, modes: tuple[int, int], rows: np.ndarray) -> np.ndarray:
        if self._holds(side_keys(*modes).log.part):
            return super().history_lengths(modes, rows)
        return np.array(list(map(len, self._fetched(modes, rows, None))), np.int64)

    def history_entries(
        self, modes: tuple[int, int], rows: np.ndarray, most: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        if self._holds(side_keys(*modes).log.part):
            return super().history_entries(modes, rows, most)
        each = self._fetched(modes, rows, most)
        owners = np.arange(len(each)).repeat(np.array(list(map(len, each)), np.int64))
        entries = np.concatenate([self._no_entries(), *each])
        if self.history_version == self.model.version:
            return owners, entries
        # What has been learnt since counts as part of the newest window, if its partner is known.
        stamps, newest = entries[:, LAST], as_stamps(EXTENT.get(self.state).newest)
        is_later = newest - stamps < 0
        stamps[is_later] = newest
        later = rows[owners[is_later]] << 32 | entries[is_later, 0]
        self._learnt_since[modes] = later
        is_known = entries[:, 0] < len(self.state.ids[modes[1]])
        if len(gaps := self.gaps(modes[1])):
            is_known &= np.isin(entries[:, 0], gaps, invert=True)
        return owners[is_known], entries[is_known]

    def is_learnt_since(
        self, modes: tuple[int, int], rows: np.ndarray, partners: np.ndarray
    ) -> np.ndarray:
        if not len(later := self._learnt_since.get(modes, np.arange(0))):
            return super().is_learnt_since(modes, rows, partners)
        return np.isin(rows << 32 | partners, later)

    def _ranked_pairs(self) -> Iterator[Pair]:
        """Those that can be ranked from what is held."""
        for mode in recorded_modes(self):
            if all(map(self._holds, self._ranked_parts(mode))):
                yield from (Pair(self, user, mode) for user in recorded_with(self, mode)[:1])

    def _ranked_parts(self, mode: int) -> list[str]:
        return self.cached(("parts", mode), lambda: ranked_parts(self.state, mode))

    def _begin(self) -> None:
        self._learnt_since: dict[tuple[int, int], np.ndarray] = {}
        self._freed: dict[int, np.ndarray] = {}
        self._found: dict[tuple[int, str], int] = {}
        self._histories: dict[tuple[tuple[int, int], int | None], dict[int, np.ndarray]] = {}
        self.history_version = self.model.version
        """The latest version that a history was read from."""
        self.is_without_history = False
        """Whether Redis failed to give a history."""

    def _fetched(
        self, modes: tuple[int, int], rows: np.ndarray, most: int | None
    ) -> list[np.ndarray]:
        known, listed = self._histories.setdefault((modes, most), {}), rows.tolist()
        if missing := list({row for row in listed if row >= 0 and row not in known}):
            self._fetch(modes, missing, most)
        none = self._no_entries()
        return [known.get(row, none) for row in listed]

    def _fetch(
        self, modes: tuple[int, int], owners: list[str] | list[int], most: int | None
    ) -> FetchedHistories | None:
        try:
            fetched = self._reader.histories(*modes, self.entry_width, owners, most)
        except StoreError:
            self.is_without_history = True
            return None
        self.history_version = fetched.version
        if len(freed := fetched.freed):
            self._freed[modes[1]] = freed[freed < len(self.state.ids[modes[1]])]
        known = self._histories.setdefault((modes, most), {})
        known.update(zip(fetched.rows.tolist(), fetched.entries, strict=True))
        known.pop(-1, None)
        return fetched

    def _no_entries(self) -> np.ndarray:
        return np.zeros((0, self.entry_width), np.int32)

    def _holds(self, part: str) -> bool:
        return part.startswith(self.model.held)

    @property
    def _reader(self) -> RemoteReader:
        assert self.model.reader is not None, "a model without a reader holds everything"
        return self.model.reader


class SnapshotSource(LocalSource):
    """Its questions raise `NotHeld` or `Outdated` where this snapshot cannot answer them."""

    def __init__(self, session: SnapshotView) -> None:
        super().__init__(session.state, session)
        self._session = session

    def status(self) -> status.Status:
        model = self._session.model
        return status.find_status(model.state, model.catalog, model.version)

    def view(self, parts: tuple[str, ...] = ()) -> View:
        if parts is not RANKING_PARTS:
            self._session.require(parts)
        return self._session
