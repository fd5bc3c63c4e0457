import numpy as np

from tensortide import StreamingCP
from tensortide.forecast import recorder
from tensortide.tensor.entries import gather_entries


def test_a_batch_is_observed_the_same_in_pieces(monkeypatch):
    rng = np.random.default_rng(0)
    coords = rng.integers((40, 30, 20), size=(9000, 3))
    entries = gather_entries(coords, rng.integers(1, 4, len(coords)), "sum", "float32")
    whole = recorder.Recorder(StreamingCP(), 3).observe(entries)
    monkeypatch.setattr(recorder, "PIECE", 1000)
    monkeypatch.setattr(recorder, "_ENTRIES_PER_JOB", 700)
    in_pieces = recorder.Recorder(StreamingCP(), 3).observe(entries)
    assert len(whole.tracked) == 512
    np.testing.assert_array_equal(in_pieces.tracked, whole.tracked)
    np.testing.assert_array_equal(in_pieces.values, whole.values)
