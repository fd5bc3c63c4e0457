import numpy as np
import pytest

from support.states import assert_same_state, change_at_random, copy_state, sample_state


@pytest.mark.parametrize("seed", range(10))
def test_an_error_undoes_any_changes(seed):
    rng, state = np.random.default_rng(seed), sample_state(50)
    for _ in range(3):
        change_at_random(state, rng)
    before = copy_state(state)

    def change_and_fail():
        with state.restored_on_error():
            change_at_random(state, rng)
            with state.restored_on_error():
                change_at_random(state, rng)
            change_at_random(state, rng)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        change_and_fail()
    before.ids = state.ids
    assert_same_state(state, before)
    for table in state.tables.values():
        table.grow(table.size + 20)
        assert not table.data[-20:].any()
