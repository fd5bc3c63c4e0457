from itertools import permutations

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

from support.histories import named_in
from support.shop import shop_config, shop_rows
from support.states import assert_same_state, copy_state
from support.stored_models import FAMILIES, FOLDER
from support.traces import file_holds
from tensortide import Client, EventModel
from tensortide.config.anomalies import AnomaliesConfig
from tensortide.erasure.parts import ERASERS
from tensortide.errors import InputError, UnknownIdError
from tensortide.ingest.frames import read_frame
from tensortide.state.keys import ArrayKey, TableKey
from tensortide.state.mode_parts import parts_naming, records_naming, tables_of
from tensortide.state.schema import declared_keys, implicit
from tensortide.state.schema.erasure import FREED
from tensortide.state.schema.ranking import side_keys
from tensortide.store.model_file import save_model
from tensortide.stream import Stream

CASES = {**FAMILIES, "implicit": {"model": {"solver": "implicit", "loss": "gaussian"}}}


def attack(day):
    """One user, who alone has the highest value, takes one item from one city over and over."""
    event = shop_rows([day])[0] | {"user": "mallory", "item": "crowbar", "city": "gotham"}
    return [event | {"stars": 9.0, "item": f"pan{n}"} for n in range(20)] + [event] * 400


def learn(stream, config, rows):
    stream.learn(read_frame(config, pl.DataFrame(rows)).events)
    return stream


def attacked(config):
    return learn(Stream(config), config, shop_rows(range(20)) + attack(18) + attack(19))


def traces(state, mode, row):
    rows = np.array([row])
    named = {
        k.pattern for k in parts_naming(state, mode) if len(records_naming(state, k, mode, rows))
    }
    own = {k.pattern for k in tables_of(state, mode) if k.get(state).read_or_zeros(rows).any()}
    return named | own | {key.pattern for key, found in logs(state, mode, row) if found}


def logs(state, mode, row):
    """Each log of histories, and whether it has the row."""
    for side in permutations(range(3)):
        key, column = side_keys(*side[:2]).log, side.index(mode) - 1
        words = named_in(key.get(state), 6, column)
        yield key, row < 31 and (words & 1 << row).any() if column == 1 else row in words
        if side[1] < side[2] and (log := (key := implicit.LOG.at(mode=side[0])).find(state)):
            yield key, row in named_in(log, 6, column)


def test_every_part_that_names_rows_has_an_eraser():
    matrices = (key for key in declared_keys() if isinstance(key, TableKey | ArrayKey))
    assert {key.pattern for key in matrices if key._id_columns} == ERASERS.keys()


@pytest.mark.parametrize("case", CASES)
def test_no_part_keeps_anything_of_an_erased_id(case, tmp_path):
    config = shop_config(modes=["user", "item", "city"], **CASES[case])
    stream = attacked(config)
    state = stream.state
    for mode, name in enumerate(["mallory", "pan0", "city1"]):
        row = state.ids[mode].index(name)
        assert len(traces(state, mode, row)) >= 8
        assert stream.erase(mode, [name]).erased == [name]
        assert traces(state, mode, row) == {FREED.pattern}
        for other in {0, 1, 2} - {mode}:
            keys = side_keys(mode, other)
            vectors = keys.vectors.get(state).data.astype(float)
            gram = keys.gram.get(state)
            np.testing.assert_allclose(gram, vectors.T @ vectors, atol=1e-3 * gram.max())
    save_model(state, tmp_path / "model.npz")
    assert not any(file_holds(tmp_path / "model.npz", n) for n in ("mallory", "pan0", "city1"))
    assert file_holds(tmp_path / "model.npz", "pan1")

    resumed = Stream(config, copy_state(state))
    for each in stream, resumed:
        learn(each, config, shop_rows(range(20, 23)))
    assert_same_state(resumed.state, state)


def test_an_erased_item_is_in_no_answer():
    model = EventModel.from_state(attacked(shop_config()).state)

    def answers():
        user = {"user": "mallory"}
        rankings = [
            model.top("item", given, k=999, by=by)
            for given in ({}, user)
            for by in ("blend", "predict")
        ]
        rankings += [model.similar("item", "pan1", k=999, by=by) for by in ("blend", "predict")]
        anomalies = model.anomalies(20)
        return [
            *(ranking.ids for ranking in rankings),
            model.top_each("item", "user", k=999).ids.ravel().tolist(),
            model.vectors("item", "user").ids,
            model.factor("item")[0],
            [id for c in model.components(999).components for id, _ in c.top["item"]],
            [cause.id for anomaly in anomalies for cause in anomaly.ids],
            [cell.ids["item"] for anomaly in anomalies for cell in anomaly.cells],
        ]

    assert all("crowbar" in listed for listed in answers())
    items = model.status().shape[1]
    model.erase("item", "crowbar")
    assert not any({"crowbar", ""} & set(listed) for listed in answers())
    assert model.status().shape[1] == items - 1
    with pytest.raises(UnknownIdError):
        model.similar("item", "crowbar")


def test_a_returning_id_and_the_heir_of_its_row_start_afresh():
    model = EventModel.from_state(attacked(shop_config()).state)
    rows = len(model._stream.state.ids[0])
    assert "crowbar" not in model.top("item", {"user": "mallory"}, k=999, exclude_seen=True).ids
    assert model.erase("user", [" mallory", "nobody"]).unknown == ["nobody"]
    event = shop_rows([20])[0]
    model.learn(
        pl.DataFrame([event | {"user": user, "item": "boot1"} for user in ("al", "mallory")])
    )
    assert len(model._stream.state.ids[0]) == rows + 1
    for user in ("al", "mallory"):
        unseen = model.top("item", {"user": user}, k=999, exclude_seen=True).ids
        assert set(model.factor("item")[0]) - set(unseen) == {"boot1"}


def test_a_mute_goes_with_its_id_and_does_not_pass_to_the_heir_of_its_row(tmp_path):
    config = replace(shop_config(), anomalies=AnomaliesConfig(mute={"user": ["mallory", "cook1"]}))
    stream = attacked(config)
    stream.erase("user", ["mallory"])
    learn(stream, config, shop_rows([20]) + [event | {"user": "trudy"} for event in attack(20)])
    assert Client.from_state(stream.state).anomalies(1)[0].ids[0].id in ("trudy", "crowbar")
    EventModel.from_state(stream.state).save(tmp_path / "model.npz")
    assert not file_holds(tmp_path / "model.npz", "mallory")
    assert stream.state.meta["anomalies/settings"]["mute"] == {"user": ["cook1"]}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("format-1/*.npz")), ids=lambda path: path.stem)
def test_a_model_of_the_first_format_can_lose_all_its_users_and_go_on(path):
    model = EventModel.load(path)
    users = model.factor("user")[0]
    assert model.erase("user", users).erased == users
    assert model.factor("user")[0] == []
    assert np.isfinite(model.top("item").scores).all()
    model.learn(pl.DataFrame(shop_rows(range(16, 19))))
    assert np.isfinite(model.top("item", {"user": "cook1"}).scores).all()
    assert len(model._stream.state.ids[0]) <= 40


def test_time_has_no_ids_and_an_empty_model_has_none_yet():
    model = EventModel(["user", "item"], "day", "1d")
    assert model.erase("user", [7, ""]).unknown == ["7", ""]
    with pytest.raises(InputError, match="time mode"):
        model.erase("day", ["2024-01-01"])
    with pytest.raises(InputError, match="no mode 'person'"):
        model.erase("person", ["7"])
