import pytest

from support.serving import serving
from support.shop import shop_rows
from tensortide.query.snapshot import SnapshotView
from tensortide.store.remote_reader import Outdated
from tensortide.stream import Stream
from tensortide_services.server.answering import SnapshotClient


def erase(shop, **ids):
    for mode, name in ids.items():
        Stream(shop.config, shop.state).erase(mode, name)
    shop.store.commit(shop.state)


@pytest.mark.parametrize("layout", ["users in Redis", "all held"])
def test_the_server_notices_erased_ids_and_the_heirs_of_their_rows(open_shop, redis_url, layout):
    shop = open_shop(redis_url)
    with serving(shop.origin(layout)) as api:
        assert "cook1'" in str(api.ask("anomalies", k=1))
        assert "pan0" in api.ask("top", mode="item", given={"user": "cook1"})["ids"]
        erase(shop, user="cook1", item="pan0")
        api.wait_for_version(2)
        answer = api.ask("top", mode="item", given={"user": "cook1"}, k=100)
        assert answer["unknown"] == ["user"] and not {"pan0", ""} & set(answer["ids"])
        shop.learn([shop_rows([28])[0] | {"user": "heir", "item": "kettle"}] * 500)
        api.wait_for_version(3)
        assert (
            "kettle" in api.ask("top", mode="item", given={"user": "heir"}, allow=["kettle"])["ids"]
        )
        assert "cook1'" not in str(api.ask("anomalies", k=50))


def test_a_snapshot_does_not_take_a_rows_new_id_for_its_old_one(open_shop, redis_url):
    shop = open_shop(redis_url)
    view, row = SnapshotView(shop.origin().take(())), shop.state.ids[0].index("cook1")
    erase(shop, user="cook1")
    with pytest.raises(Outdated):
        view.model.reader.names(0, [row])


@pytest.mark.parametrize("layout", ["users in Redis", "histories in Redis"])
def test_a_snapshot_does_not_take_a_later_history_for_that_of_erased_ids(
    open_shop, redis_url, layout
):
    shop = open_shop(redis_url)
    view = SnapshotView(shop.origin(layout).take(()))

    def top(user, **options):
        session = view.session()
        session.prefetch((0, 1), [user])
        return SnapshotClient(session).top("item", {"user": user}, 100, **options)

    erase(shop, user="cook1", item="pan0")
    assert "pan0" not in top("cook2", exclude_seen=True).ids
    before = top("hiker3")
    row = shop_rows([28])[0]
    shop.learn([row | {"user": user, "item": "kettle"} for user in ("hiker3", "heir")] * 5)
    shop.learn([row | {"user": "heir", "item": "pan1"}])
    assert shop.state.ids[1].index("kettle") == view.state.ids[1].index("pan0")
    after = top("hiker3")
    assert "pan0" not in after.ids and after.scores.tolist() == before.scores.tolist()
    assert top("cook1").ids == top("nobody", deny=["pan0"]).ids
