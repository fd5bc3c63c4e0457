import numpy as np
import pytest

from tensortide.tensor.entries import gather_entries


@pytest.fixture
def gather(cuda_backend, monkeypatch):
    from tensortide.backends.cuda import arrays, backend

    monkeypatch.setattr(backend, "_WORTH_THE_DEVICE", 0)
    monkeypatch.setattr(arrays, "_PIECE_BYTES", 4096)
    return cuda_backend.gather


@pytest.mark.parametrize("merge", ["sum", "latest", "largest"])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((1, 1), "float32"), ((30, 20, 3), "float32"), ((2**40, 5), "float64"), ((900,) * 12, "f4")],
    ids=["one cell", "duplicates", "huge indices", "too many cells for one key"],
)
def test_the_gpu_gathers_the_entries_that_the_cpu_does(gather, merge, shape, dtype):
    rng = np.random.default_rng(0)
    coords = rng.integers(shape, size=(2000, len(shape)))[rng.integers(2000, size=3000)]
    values = rng.integers(-9, 9, 3000) / 4
    found = gather(np.asfortranarray(coords), values, merge, dtype)
    expected = gather_entries(coords, values, merge, dtype)
    pairs = zip([*found.rows, *found[1:]], [*expected.rows, *expected[1:]], strict=True)
    for array, wanted in pairs:
        assert array.flags.c_contiguous
        np.testing.assert_array_equal(array, wanted, strict=True)
