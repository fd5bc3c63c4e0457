from copy import deepcopy

import polars as pl

from support.shop import shop_config, shop_rows
from tensortide import EventModel
from tensortide.erasure import tombstones
from tensortide.state.schema.erasure import ERASURES, TOMBSTONES, TOPIC_ENDS
from tensortide.stream import Stream

ENDS = {("shop.events", 0): 40, ("shop.events", 1): 7}


def shop():
    model = EventModel(["user", "item"], "day", "1d", rank=4).learn(pl.DataFrame(shop_rows([0])))
    return Stream(shop_config(model={"rank": 4}), model._stream.state)


def copy_of(stream):
    return Stream(shop_config(model={"rank": 4}), deepcopy(stream.state))


def test_records_repeat_erasures_on_an_earlier_version(monkeypatch):
    monkeypatch.setattr(tombstones, "_IDS_PER_RECORD", 2)
    later = shop()
    earlier = copy_of(later)
    later.erase("user", [*later.state.ids[0][:2], "nobody"], ENDS)
    later.erase("item", later.state.ids[1][0], ENDS | {("shop.events", 1): 9})
    records = list(tombstones.records_after(later.state, 0, ENDS))
    assert [record.number for record in records] == [1, 1, 2]
    assert list(tombstones.records_after(later.state, 1, ENDS)) == records[2:]
    earlier.erase_again(records)
    assert earlier.state.ids == later.state.ids and ERASURES.get(earlier.state) == 2
    for key in TOMBSTONES, TOPIC_ENDS:
        found, expected = (set(map(tuple, key.get(s.state).tolist())) for s in (earlier, later))
        assert found == expected


def test_a_files_own_erasure_is_not_repeated_on_an_id_that_started_afresh():
    file = shop()
    user = file.state.ids[0][0]
    file.erase("user", user)
    model = EventModel.from_state(file.state)
    model.learn(pl.DataFrame([shop_rows([1])[0] | {"user": user}]))
    served, restored_again = copy_of(file), copy_of(file)
    assert tombstones.bound_by(served.state, lambda: ENDS)
    restored_again.erase_again(list(tombstones.records_after(served.state, 0, ENDS)))
    assert user in restored_again.state.ids[0]


def test_a_tombstone_covers_a_files_copies_while_their_window_is_retained():
    rows = [shop_rows([0])[0] | {"user": "mallory"}, *shop_rows(range(3))]
    model = EventModel(["user", "item"], "day", "1d", rank=4, retention=4).learn(pl.DataFrame(rows))
    stream = model._stream
    stream.erase("user", "mallory", ENDS)
    stream.erase("user", "nobody", ENDS)
    tombstones.drop_passed(stream.state, lambda: ENDS)
    assert len(TOMBSTONES.get(stream.state)) == 1
    model.learn(pl.DataFrame(shop_rows(range(3, 6))))
    tombstones.drop_passed(stream.state, lambda: ENDS)
    assert TOMBSTONES.find(stream.state) is None
