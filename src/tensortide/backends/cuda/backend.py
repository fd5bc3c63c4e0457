"""A workspace whose entries and rows stay on the GPU from one sweep to the next."""

import numpy as np
from numba import cuda

from tensortide.backends.cpu import CpuWorkspace
from tensortide.backends.cuda.device import DeviceArray, DeviceBlock, upload_block
from tensortide.backends.cuda.failures import explaining_failure
from tensortide.backends.cuda.passes import FINISHES, REDUCTIONS
from tensortide.backends.interface import Reduction, Update
from tensortide.errors import DeviceError
from tensortide.tensor.entries import Entries, group_by_slice


class CudaWorkspace(CpuWorkspace):
    """Passes with no GPU kernel run on the CPU. Arrays cross over only when they are needed."""

    def __init__(self, entries: Entries) -> None:
        super().__init__(entries)
        self._device_blocks: dict[int, DeviceBlock] = {}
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

    def _reduce(self, mode: int, reduction: Reduction) -> DeviceArray:
        if mode not in self._device_blocks:
            self._device_blocks[mode] = upload_block(group_by_slice(self._entries, mode))
        for n, rows in enumerate(self._rows):
            if n not in self._device_rows:
                self._device_rows[n] = cuda.to_device(rows)
        others = tuple(self._device_rows[n] for n in range(len(self._rows)) if n != mode)
        reduce = REDUCTIONS[type(reduction)]
        return reduce(reduction, self._device_blocks[mode], others, self._device_rows[mode])

    def _download(self) -> None:
        for mode in range(len(self._rows)):
            self.rows(mode)


class CudaBackend:
    def __init__(self) -> None:
        if not cuda.is_available():
            raise DeviceError('device "cuda" needs an NVIDIA GPU and its driver, and found none')

    def open(self, entries: Entries) -> CudaWorkspace:
        return CudaWorkspace(entries)
