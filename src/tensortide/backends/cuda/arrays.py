"""CuPy's arrays on the GPU, and moving large ones there and back.

numba's simulator has no device memory, so under it they are numpy's.
"""

from typing import Any

import numpy as np
from numba import config, cuda

from tensortide.kernels.threads import in_pieces

IS_SIMULATED: bool = config.ENABLE_CUDASIM
if IS_SIMULATED:
    import numpy as xp
else:
    import cupy as xp  # type: ignore[no-redef]
    from cupyx import empty_like_pinned

GpuArray = Any

# The driver copies ordinary memory on one thread. Pieces that all threads take through page-locked
# buffers are several times faster.
_PIECE_BYTES = 2**23


def upload(array: np.ndarray) -> GpuArray:
    if IS_SIMULATED or array.nbytes <= _PIECE_BYTES:
        return xp.array(array)
    result = xp.empty(array.shape, array.dtype)
    in_pieces(_upload_piece, _piece_length(array), (array, result))
    return result


def download(array: GpuArray) -> np.ndarray:
    if IS_SIMULATED:
        return array
    if array.nbytes <= _PIECE_BYTES:
        return array.get()
    result = np.empty(array.shape, array.dtype)
    in_pieces(_download_piece, _piece_length(result), (array, result))
    return result


def for_kernels(array: GpuArray) -> Any:
    """The same memory as numba's device array."""
    return cuda.to_device(array) if IS_SIMULATED else cuda.as_cuda_array(array)


def free_unused() -> None:
    """CuPy keeps what it has freed, where numba and other processes cannot use it."""
    if not IS_SIMULATED:
        xp.get_default_memory_pool().free_all_blocks()  # type: ignore[attr-defined]


def _piece_length(array: np.ndarray) -> int:
    return _PIECE_BYTES // array[0].nbytes


def _upload_piece(source: np.ndarray, target: GpuArray) -> None:
    locked = empty_like_pinned(source, order="C")
    np.copyto(locked, source)
    target.set(locked)
    # The copy is asynchronous, and the next piece may get this buffer.
    xp.cuda.get_current_stream().synchronize()  # type: ignore[attr-defined]


def _download_piece(source: GpuArray, target: np.ndarray) -> None:
    np.copyto(target, source.get(out=empty_like_pinned(target)))
