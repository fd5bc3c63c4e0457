import numpy as np
import polars as pl
import pytest

from support.shop import shop_rows
from tensortide import Client, EventModel, StreamingCP
from tensortide.errors import DivergedError, InputError

CELLS = {"user": ["cook1", "hiker1"], "item": ["pan0", "boot0"]}


def shop(**keys):
    return EventModel(modes=["user", "item"], time="day", window="1d", rank=4, **keys)


def days(*bounds):
    return pl.DataFrame(shop_rows(range(*bounds)))


def assert_same(model, other):
    for mode in "user", "item", "day":
        (ids, rows), (other_ids, other_rows) = model.factor(mode), other.factor(mode)
        assert ids == other_ids
        np.testing.assert_allclose(rows, other_rows, rtol=1e-5, atol=1e-7)
    assert model.top("item", {"user": "cook1"}).ids == other.top("item", {"user": "cook1"}).ids


def test_it_learns_what_fit_does(cli, tmp_path):
    days(10).write_csv(tmp_path / "shop.csv")
    options = "--modes user,item --time day --window 1d --rank 4 --out shop.npz"
    cli("fit", "shop.csv", *options.split(), cwd=tmp_path)
    assert_same(shop().learn(days(10)), Client.from_file(tmp_path / "shop.npz"))


def test_answers_follow_each_frame_and_a_saved_model_goes_on(tmp_path):
    model = shop().learn(days(4))
    before = model.predict(CELLS).values
    model.save(tmp_path / "shop.npz")
    for continued in model, EventModel.load(tmp_path / "shop.npz"):
        continued.learn(days(4, 10).to_arrow())
        assert (continued.predict(CELLS).values != before).all()
        assert_same(continued, shop().learn(days(10)))


def test_faulty_rows_are_skipped_and_counted():
    frame = days(2).with_columns(day=pl.when(pl.int_range(pl.len()) != 3).then("day"))
    with pytest.warns(UserWarning, match="from row 3"):
        status = shop().learn(frame).status()
    assert (status.events, status.rejected) == (len(frame) - 1, 1)


def test_a_frame_without_events_changes_nothing():
    model = shop().learn(days(2))
    with pytest.raises(InputError, match="no events"):
        model.learn(days(2, 3).with_columns(user=pl.lit(None, pl.String)))
    assert_same(model.learn(days(2).clear()), shop().learn(days(2)))


def test_it_goes_on_after_a_window_that_fails(monkeypatch):
    def diverge(*_, **__):
        raise DivergedError("not finite")

    model = shop().learn(days(2))
    with monkeypatch.context() as patch:
        patch.setattr(StreamingCP, "fit_entries", diverge)
        with pytest.raises(DivergedError):
            model.learn(days(2, 3).with_columns(user=pl.lit("stranger")))
    assert_same(model.learn(days(2, 4)), shop().learn(days(4)))


def test_every_window_is_kept_unless_retention_is_given():
    kept = [len(shop(**keys).learn(days(6)).factor("day")[0]) for keys in ({}, {"retention": 3})]
    assert kept == [6, 3]


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"ranks": 3}, "'ranks'"), ({"loss": "none"}, "loss"), ({"value": "stars"}, "missing")],
)
def test_a_wrong_key_is_named(keys, message):
    with pytest.raises(InputError, match=message):
        shop(**keys)


def test_a_model_of_indices_is_refused(tmp_path):
    StreamingCP(4).save(tmp_path / "indices.npz")
    with pytest.raises(InputError, match=r"StreamingCP\.load"):
        EventModel.load(tmp_path / "indices.npz")


@pytest.mark.parametrize("solver", ["implicit", "dtd"])
def test_a_solver_of_one_loss_brings_that_loss(solver):
    events = pl.DataFrame({"user": ["a", "b"], "item": ["x", "y"], "step": [0, 1]})
    model = EventModel(["user", "item"], "step", "1", rank=1, solver=solver).learn(events)
    assert model.status().settings["loss"] == "gaussian"
