from numba.core import caching

from tensortide.kernels.jit import kernel


def test_a_kernel_runs_where_no_folder_can_be_written(monkeypatch):
    def read_only(self):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", read_only)
    assert kernel(lambda number: number + 1)(2) == 3
