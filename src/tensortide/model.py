"""StreamingCP, the library's model."""

from contextlib import nullcontext
from os import PathLike
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensortide.backends.batch import Batch
from tensortide.backends.devices import make_backend
from tensortide.backends.interface import Backend
from tensortide.core.arrays import as_cells
from tensortide.core.limits import MAX_IDS_PER_MODE
from tensortide.core.losses import LOSSES, Loss, refused_values
from tensortide.core.settings import GcpSettings, Missing, Settings, parse_settings
from tensortide.errors import InputError
from tensortide.forecast.cells import forecast_coords
from tensortide.forecast.recorder import Recorder
from tensortide.solvers.interface import Progress, Solver
from tensortide.solvers.outliers import Screening, screen
from tensortide.solvers.registry import make_solver
from tensortide.solvers.resizing import raised
from tensortide.state import State
from tensortide.state.bounds import at_extremes, erase_extremes, note_extremes
from tensortide.state.component_map import ComponentMap
from tensortide.state.decomposition import Decomposition, as_coords
from tensortide.state.growth import reach_back, reserve_rows
from tensortide.state.restart import starting_over
from tensortide.state.schema.model import BATCHES, DECLARED_SHAPE, FACTOR, ORDER, SETTINGS
from tensortide.state.schema.solvers import VALUE_RANGE, ValueRange
from tensortide.tensor.checks import as_values, smallest
from tensortide.tensor.entries import Entries
from tensortide.tensor.entry_functions import entry_function


class StreamingCP(Decomposition):
    """A CP decomposition of a sparse tensor that learns one batch at a time.

    The model is `X[i, j, t] ≈ Σ_r A[i, r] B[j, r] C[t, r]`, with one factor matrix for each mode
    and time as the last mode. Every mode may grow. Except with solver "dtd", the model holds a
    bounded number of recent entries to fit them again. It is not safe to share among threads.

    [Configuration](configuration.md#model) describes each setting in full. None leaves a setting
    to the solver. `Decomposition` has the members that read the model.

    Args:
        rank: The number of components.
        loss: How the distance between the model and the data is measured.
        missing: Whether a cell that is not given is "zero" or "unknown".
        solver: "auto"; "implicit" for clicks or purchases; or one of the published algorithms
            "dtd" and "online-gcp".
        forgetting: DTD's weight of the previous model against the batch.
        max_iters: The most sweeps over one batch.
        tol: The change of the loss below which the sweeps stop.
        dtype: "float32" or "float64", for the stored factors.
        seed: Decides every random choice.
        half_life: The number of time steps after which data counts half.
        gcp: The settings of solver "online-gcp".
        device: "cpu" or "cuda".

    Raises:
        InputError: A setting cannot be used.
        DeviceError: The device is "cuda", and there is no GPU.

    Examples:
        >>> from tensortide import StreamingCP
        >>> model = StreamingCP(rank=1, loss="poisson")
        >>> cells = [[0, 0, 0], [0, 1, 0], [1, 0, 0], [1, 1, 0]]  # user, item, day
        >>> model.partial_fit(cells, [1, 2, 3, 6]).predict(cells).round(1)
        array([1., 2., 3., 6.])

    References:
        - Yang, Gao, Shen, Zheng and Chen, "DisMASTD: An Efficient Distributed Multi-Aspect
          Streaming Tensor Decomposition", for DTD.
        - Phipps, Johnson and Kolda, "Streaming Generalized Canonical Polyadic Tensor
          Decompositions", PASC 2023, for OnlineGCP.
    """

    def __init__(
        self,
        rank: int = 16,
        loss: Loss = "gaussian",
        missing: Missing = "zero",
        solver: str = "auto",
        forgetting: float = 0.8,
        max_iters: int | None = None,
        tol: float | None = None,
        dtype: DTypeLike = "float32",
        seed: int = 0,
        *,
        half_life: float | None = None,
        gcp: GcpSettings | dict[str, Any] | None = None,
        device: str = "cpu",
    ) -> None:
        given = locals()
        checked = parse_settings({name: given[name] for name in Settings.__struct_fields__})
        state = State()
        SETTINGS.set(state, checked)
        BATCHES.set(state, 0)
        self._attach(state, device)
        self._arguments: dict[str, Any] = {name: given[name] for name in self._arguments}

    @classmethod
    def from_state(cls, state: State, device: str = "cpu") -> Self:
        """Go on from a stored state, which the model takes over."""
        model = cls.__new__(cls)
        model._attach(state, device)
        return model

    def _attach(self, state: State, device: str) -> None:
        super().__init__(state)
        self._arguments = msgspec.structs.asdict(self.settings) | {"device": device}
        self._device = make_backend(device)
        self.backend: Backend = self._device
        """Where the passes over the entries run."""
        self.progress: Progress | None = None
        """The loss after each sweep of the last batch, and its fit."""
        self.outliers = np.empty((0, self.order), np.int64)
        """The cells of the last batch whose values were too far out to be learnt."""
        self._recorder: Recorder | None = None
        self._solver: Solver | None = make_solver(self.settings, state) if self.order else None

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_state, (self.state, self._arguments["device"])

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, from which scikit-learn's `clone` makes an empty model."""
        return dict(self._arguments)

    def set_params(self, **arguments: Any) -> Self:
        """Change the arguments of a model that has learnt nothing yet, as scikit-learn does."""
        if self.order:
            raise InputError("the model has seen data; set the parameters of a clone")
        if unknown := arguments.keys() - self._arguments.keys():
            raise InputError(f"StreamingCP has no parameter {min(unknown)!r}")
        vars(self).update(vars(type(self)(**self._arguments | arguments)))
        return self

    def partial_fit(
        self, coords: Any, values: ArrayLike | None = None, *, trusted: bool = False
    ) -> Self:
        """Learn one batch. If this raises an error, the model is as it was.

        Args:
            coords: Integer indices of shape (cells, order), counted from 0, with time last. A
                sparse or dense tensor may stand in for both arguments; see
                [Library](library.md#other-arrays).
            values: One number for each cell.
            trusted: Learn every value as it is. Otherwise a few that are out of all proportion
                are held back, and listed in `outliers`.

        Returns:
            The model itself.

        Raises:
            InputError: An index is out of range, or the loss cannot take a value.
            DivergedError: The batch would have made the model non-finite.

        Examples:
            >>> model.partial_fit([[2, 0, 1]], [4]).shape  # a new user on a new day
            (3, 2, 2)
        """
        coords, values, declared = as_cells(coords, values, self.settings.missing)
        cells = as_coords(coords, self.order, smallest)
        numbers = as_values(self.settings.loss, values, len(cells))
        if len(cells):
            entries = self._device.gather(cells, numbers, self.settings.merge, self.settings.dtype)
            self.fit_entries(entries, trusted)
            self._declare(declared)
        return self

    def fit_entries(self, entries: Batch, trusted: bool = False) -> Progress:
        """Learn a batch whose values are checked and whose duplicates are merged."""
        screening = None if trusted else self._screen(entries)
        entries = screening.entries if screening else entries
        extremes = entries.collect(_extremes) if self.settings.missing == "unknown" else []
        self._recorder = recorder = self._recorder or Recorder(self, len(entries.rows))
        observation = recorder.observe(entries)
        state, solver, time = self.state, self._solver, len(entries.rows) - 1
        starts_over = bool(screening and screening.starts_over)
        if solver and not starts_over and entries.rows[time].item(0) >= self._first_time_row:
            progress = solver.fit(entries, reserve_rows(state, entries.rows), self.backend)
        else:
            with state.restored_on_error(), starting_over(state) if starts_over else nullcontext():
                ORDER.set(state, time + 1)
                solver = make_solver(self.settings, state)
                if reach_back(state, entries.rows[time], time):
                    solver = make_solver(self.settings, state)
                progress = solver.fit(entries, reserve_rows(state, entries.rows), self.backend)
        self._solver, self.progress = solver, progress
        BATCHES.set(state, BATCHES.get(state) + 1)
        if screening:
            self.outliers = screening.outliers
            VALUE_RANGE.set(state, screening.seen)
        else:
            self.outliers = self.outliers[:0]
            VALUE_RANGE.remove(state)
        if extremes:
            note_extremes(state, *map(np.concatenate, zip(*extremes, strict=True)))
        recorder.record(observation)
        return progress

    def _predict_unlearnt_steps(self, cells: np.ndarray) -> np.ndarray:
        return forecast_coords(self, cells)

    def retain(self, time_rows: int) -> None:
        """Keep only the newest time rows. What the older ones taught stays in the model.

        Args:
            time_rows: How many to keep, at least 1. They keep their indices.

        Examples:
            >>> model.retain(1)
            >>> model.factors[-1].shape
            (1, 1)
        """
        if time_rows < 1:
            raise InputError(f"a model retains at least 1 time row, not {time_rows}")
        if self._solver is not None:
            table = self.factor(self.order - 1).table
            if table.size - time_rows > table.first:
                self._solver.retire(table.size - time_rows)

    def erase(self, mode: int, rows: ArrayLike) -> None:
        """Forget some rows of a mode, with the entries that the model holds of them.

        The rows become like rows that were never used, and a later batch may give them to new ids.
        [Solvers](solvers.md#erasing-rows) says what remains.

        Args:
            mode: Any mode but time, counted from 0.
            rows: Indices in that mode. Those that the model does not hold are ignored.

        Raises:
            InputError: There is no such mode, or an index is negative or no integer.
        """
        self._require_fitted()
        if mode not in range(self.order - 1):
            raise InputError(f"ids are erased from modes 0 to {self.order - 2}, not {mode!r}")
        given, factor = np.ravel(rows), self.factor(mode)
        if len(given) and (given.dtype.kind not in "iu" or given.min() < 0):
            raise InputError("the rows to erase must be integers, counted from 0")
        held = np.unique(given[given < factor.table.size]).astype(np.int64)
        if self._solver and len(held := held[factor.is_written(held)]):
            with self.state.restored_on_error():
                self._solver.erase(mode, held)
                erase_extremes(self.state, mode, held)
                (self._recorder or Recorder(self, self.order)).erase(mode, held)
            self.outliers = self.outliers[:0]

    def resize(self, rank: int) -> ComponentMap:
        """Change the number of components, keeping what was learnt.

        Raising it changes no prediction, and the next batches put the new components to use.
        Lowering it keeps the components that matter most, which take over from the others.

        Returns:
            How the old components became the new. Its `sources` has, for each new one, the index
            of the old one that it goes on from, or -1.

        Raises:
            InputError: The rank is out of range.
        """
        state, old = self.state, self.settings.rank
        settings = parse_settings(msgspec.to_builtins(self.settings) | {"rank": rank})
        with state.restored_on_error():
            components, solver = raised(old, settings.rank, self.order), self._solver
            if solver and settings.rank != old:
                components = solver.resize(settings.rank)
                solver = make_solver(settings, state)
            SETTINGS.set(state, settings)
        self.settings, self._solver = settings, solver
        return components

    def save(self, path: str | PathLike[str]) -> None:
        """Write the whole model, with the recent entries that it holds, to a `.npz` file.

        Args:
            path: The file. An existing one is replaced only once the new one is complete.

        Examples:
            >>> model.save("model.npz")
            >>> StreamingCP.load("model.npz").shape
            (3, 2, 2)
        """
        from tensortide.store.model_file import save_model

        save_model(self.state, path)

    @classmethod
    def load(cls, path: str | PathLike[str], device: str = "cpu") -> Self:
        """Open a saved model, which goes on exactly as the original would have.

        Args:
            path: A file from `save`, `tensortide fit` or `tensortide export`.
            device: "cpu" or "cuda". A file does not record the device.
        """
        from tensortide.store.model_file import load_model

        return cls.from_state(load_model(path), device)

    def _declare(self, shape: tuple[int, ...]) -> None:
        """Solvers never see these rows, so empty time steps ahead make no data look old."""
        if shape and max(shape) <= MAX_IDS_PER_MODE:
            before = DECLARED_SHAPE.get(self.state, shape)
            DECLARED_SHAPE.set(self.state, list(map(max, before, shape)))

    @property
    def _first_time_row(self) -> int:
        return FACTOR.at(mode=self.order - 1).get(self.state).first

    def _screen(self, entries: Batch) -> Screening | None:
        settings = self.settings
        if LOSSES[settings.loss].domain == "binary":
            return None
        seen = VALUE_RANGE.get(self.state, None) or ValueRange(values=2 if self.order else 0)
        # A reading has neighbours to go by, but a large amount is at least a sign of activity.
        are_readings = settings.missing == "unknown" or settings.needs_every_cell
        return screen(entries, seen, self._expected_reading if are_readings else None)

    def _expected_reading(self, coords: np.ndarray) -> np.ndarray:
        """NaN where the model cannot tell."""
        if not self.order:
            return np.full(len(coords), np.nan)
        if self.settings.needs_every_cell:
            first = [0] * (self.order - 1) + [self._first_time_row]
            coords = coords.clip(first, np.array(self.shape) - 1)
        expected = self.predict(coords)
        return np.where(refused_values(self.settings.loss, expected)[0], np.nan, expected)


@entry_function
def _extremes(entries: Entries) -> tuple[np.ndarray, np.ndarray]:
    return at_extremes(entries.values, lambda chosen: entries.select(chosen).coords())
