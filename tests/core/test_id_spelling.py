import pickle

import numpy as np
import pytest

from tensortide import Client, EventModel
from tensortide.config.connections import RedisConfig
from tensortide.core.id_spelling import findable_as
from tensortide.errors import InputError
from tensortide.state.migrations.ids import note_earlier_spellings
from tensortide.store.redis_store import RedisStore


def orders(users, day=1):
    return [{"user": user, "item": "tea", "at": f"2024-03-0{day}"} for user in users]


def test_of_several_stored_spellings_one_is_found():
    stored = ["7.0", "7", "8.00", "8.0", "cafe\u0301", "007.0", "1.10"]
    assert findable_as(stored) == ["7.0", "7", "8", "8.0", "caf\xe9", "007.0", "1.10"]


@pytest.mark.parametrize("stored", [["1", "a b"], ["1.0000000000", " a\xa0b"]])
def test_ids_are_found_however_they_were_stored_and_are_asked_for(stored, redis_url, name):
    model = EventModel(["user", "item"], "at", "1d", rank=2).learn(orders(["1", "a b"]))
    state = model._stream.state
    state.ids[0] = list(stored)
    note_earlier_spellings(state)
    model = pickle.loads(pickle.dumps(model)).learn(orders([1, "1.0", "a b"], day=2))
    ids, rows = model.factor("user")
    assert ids == stored

    store = RedisStore(RedisConfig(redis_url), name)
    store.claim()
    store.commit(model._stream.state)
    for client in (Client.from_state(model._stream.state), Client(redis_url, name)):
        with pickle.loads(pickle.dumps(client)) as other:
            for asked in ([1.0, "a b"], ["1.0", "a\xa0b "], [np.float32(1), stored[1]]):
                np.testing.assert_allclose(other.rows("user", asked), rows, rtol=1e-5)
            with pytest.raises(InputError, match="has not seen"):
                other.rows("user", "2.0")
