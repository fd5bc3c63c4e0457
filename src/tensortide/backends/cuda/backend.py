"""A workspace whose entries and rows stay on the GPU from one sweep to the next."""

import numpy as np
from numba import cuda
from numpy.typing import DTypeLike

from tensortide.backends.cpu import CpuWorkspace
from tensortide.backends.cuda.arrays import free_unused, upload
from tensortide.backends.cuda.device import DeviceArray, DeviceBlock
from tensortide.backends.cuda.failures import explaining_failure
from tensortide.backends.cuda.passes import FINISHES, REDUCTIONS
from tensortide.backends.cuda.sorting import gather_on_device, group_on_device
from tensortide.backends.interface import Reduction, Update
from tensortide.core.losses import Merge
from tensortide.tensor.entries import Entries, gather_entries

# Fewer are sorted on the CPU before the GPU's launches would have returned.
_WORTH_THE_DEVICE = 2**17


class CudaWorkspace(CpuWorkspace):
    """Passes with no GPU kernel run on the CPU. Arrays cross over only when they are needed."""

    def __init__(self, entries: Entries) -> None:
        super().__init__(entries)
        self._device_blocks: list[DeviceBlock] = []
        self._device_rows: dict[int, DeviceArray] = {}
        self._device_priors: dict[int, DeviceArray] = {}
        self._newer_on_device: set[int] = set()

    def set_rows(self, mode: int, rows: np.ndarray, prior: np.ndarray | None = None) -> None:
        super().set_rows(mode, rows, prior)
        self._newer_on_device.discard(mode)
        self._device_rows.pop(mode, None)
        if prior is not None:
            self._device_priors.pop(mode, None)

    def rows(self, mode: int) -> np.ndarray:
        if mode in self._newer_on_device:
            with explaining_failure(self._entries.nnz):
                self._device_rows[mode].copy_to_host(self._rows[mode])
            self._newer_on_device.remove(mode)
        return self._rows[mode]

    def sums(self, mode: int, reduction: Reduction) -> np.ndarray:
        if type(reduction) not in REDUCTIONS:
            self._download()
            return super().sums(mode, reduction)
        with explaining_failure(self._entries.nnz):
            return self._reduce(mode, reduction).copy_to_host()

    def update(self, mode: int, update: Update) -> np.ndarray:
        if type(update) not in FINISHES:
            self._download()
            self._device_rows.pop(mode, None)
            return super().update(mode, update)
        with explaining_failure(self._entries.nnz):
            sums, own = self._reduce(mode, update), self._device_rows[mode]
            if mode not in self._device_priors:
                prior = self._priors[mode].astype(own.dtype, copy=False)
                self._device_priors[mode] = cuda.to_device(prior.reshape(-1, own.shape[1]))
            self._newer_on_device.add(mode)
            return FINISHES[type(update)](update, sums, own, self._device_priors[mode])

    def as_arrays(self) -> None:
        return None

    def _reduce(self, mode: int, reduction: Reduction) -> DeviceArray:
        if not self._device_blocks:
            self._device_blocks = _grouped_by_each_mode(self._entries)
            free_unused()
        for n, rows in enumerate(self._rows):
            if n not in self._device_rows:
                self._device_rows[n] = cuda.to_device(rows)
        others = tuple(self._device_rows[n] for n in range(len(self._rows)) if n != mode)
        reduce = REDUCTIONS[type(reduction)]
        return reduce(reduction, self._device_blocks[mode], others, self._device_rows[mode])

    def _download(self) -> None:
        for mode in range(len(self._rows)):
            self.rows(mode)


def _grouped_by_each_mode(entries: Entries) -> list[DeviceBlock]:
    cells, values = upload(entries.cells), upload(entries.values)
    return [group_on_device(cells, values, n, len(rows)) for n, rows in enumerate(entries.rows)]


class CudaBackend:
    def open(self, entries: Entries) -> CudaWorkspace:
        return CudaWorkspace(entries)

    def gather(
        self, coords: np.ndarray, values: np.ndarray, merge: Merge, dtype: DTypeLike
    ) -> Entries:
        if len(values) < _WORTH_THE_DEVICE:
            return gather_entries(coords, values, merge, dtype)
        with explaining_failure(len(values)):
            return gather_on_device(coords, values, merge, dtype)
