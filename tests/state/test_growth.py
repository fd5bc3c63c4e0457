import subprocess
import sys

import pytest

from tensortide import StreamingCP
from tensortide.errors import InputError
from tensortide.state import growth

UNDER_A_CAP = """
import resource
from tensortide import StreamingCP
from tensortide.errors import InputError

model = StreamingCP(2, solver="dtd").partial_fit([[0, 0, 0], [1, 1, 0]], [1, 2])
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**29,) * 2)
try:
    model.partial_fit([[5, 150_000_000, 1]], [1])
except InputError as error:
    print(error)
print(model.shape, model.partial_fit([[0, 2, 1]], [1]).shape)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_index_that_cannot_be_allocated_is_refused():
    output = subprocess.check_output([sys.executable, "-c", UNDER_A_CAP], text=True)
    assert "index 150000000 of mode 1 needs 1.8 GB, which cannot be allocated" in output
    assert "(2, 2, 1) (2, 3, 2)" in output


def test_so_is_one_that_would_only_fail_once_its_memory_is_used(monkeypatch):
    monkeypatch.setattr(growth, "memory_limit", lambda: 10**8)
    model = StreamingCP(16, solver="dtd")
    with pytest.raises(InputError, match=r"needs 0\.7 GB"):
        model.partial_fit([[10_000_000, 0]], [1])
    assert model.shape == ()
