import numpy as np
import pytest

from support.states import assert_same_state, change_at_random, sample_state
from tensortide import StreamingCP
from tensortide.config.events import EventsConfig
from tensortide.errors import InputError
from tensortide.state.schema.events import EVENTS, WINDOWS
from tensortide.store import model_file
from tensortide.store.model_file import load_model, save_model


def test_any_state_comes_back_exactly(tmp_path):
    state, rng = sample_state(), np.random.default_rng(0)
    for _ in range(10):
        change_at_random(state, rng)
        save_model(state, tmp_path / "model")
        assert_same_state(load_model(tmp_path / "model"), state)


def test_numpy_reads_factors_and_ids(tmp_path):
    model = StreamingCP(rank=2, solver="dtd")
    model.partial_fit([[0, 0, 0], [1, 2, 1], [0, 1, 2]], [1.0, 2.0, 3.0])
    model.retain(2)
    model.save(tmp_path / "plain.npz")
    model.state.ids = [["007", "ü" * 100], ["a", "b", "c"]]
    WINDOWS.open(model.state, 1, np.int64).grow(3)
    model.state.tables["windows"].data[:, 0] = [0, 10**6, 2 * 10**6]
    for name, window in [("named", "1s"), ("steps", "1")]:
        EVENTS.set(model.state, EventsConfig(["a", "b"], "t", window))
        model.save(tmp_path / f"{name}.npz")

    with np.load(tmp_path / "plain.npz") as plain, np.load(tmp_path / "named.npz") as named:
        assert all(named[key] is not None for key in named)
        assert named["format_version"] == 2
        for mode, factor in enumerate(model.factors):
            np.testing.assert_array_equal(named[f"factor_{mode}"], factor)
        assert [plain[f"ids_{n}"].tolist() for n in range(3)] == [[0, 1], [0, 1, 2], [1, 2]]
        assert [named[f"ids_{n}"].tolist() for n in range(2)] == model.state.ids
        assert str(named["ids_2"][0]) == "1970-01-01T00:00:01.000000"
    with np.load(tmp_path / "steps.npz") as steps:
        assert steps["ids_2"].tolist() == [10**6, 2 * 10**6]


def test_damage_anywhere_gives_a_clear_error_or_does_no_harm(tmp_path):
    state, path = sample_state(rows=5), tmp_path / "model.npz"
    save_model(state, path)
    sound, refused = path.read_bytes(), 0
    for position in range(0, len(sound), 3):
        flipped = sound[:position] + bytes([sound[position] ^ 0x55]) + sound[position + 1 :]
        for content in (flipped, sound[:position]):
            path.write_bytes(content)
            try:
                assert_same_state(load_model(path), state)
            except InputError as error:
                assert "model.npz" in str(error)
                refused += 1
    assert refused > len(sound) / 3


def test_other_files_are_refused(tmp_path):
    np.savez(tmp_path / "other.npz", values=np.arange(3))
    np.savez(tmp_path / "future.npz", format_version=99)
    np.savez(tmp_path / "pickled.npz", format_version=np.array({}, object))
    for name, message in [
        ("other", "not a tensortide model"),
        ("future", "has format 99; this release reads 1 to 2"),
        ("pickled", "not a tensortide model"),
        ("absent", "No such file"),
    ]:
        with pytest.raises(InputError, match=message):
            load_model(tmp_path / f"{name}.npz")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "model.npz"
    save_model(sample_state(), path)

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(model_file, "_write_ids", full_disk)
    with pytest.raises(InputError, match="No space left"):
        save_model(sample_state(rows=5), path)
    assert list(tmp_path.iterdir()) == [path]
    assert_same_state(load_model(path), sample_state())


def test_saving_again_keeps_a_private_file_private(tmp_path):
    path = tmp_path / "model.npz"
    path.touch(0o600)
    save_model(sample_state(), path)
    assert path.stat().st_mode & 0o777 == 0o600
