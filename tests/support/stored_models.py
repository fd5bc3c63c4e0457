"""Small stored models that every later release must open and continue.

`PYTHONPATH=tests python -m support.stored_models` writes those of the current format. Once a
format has been released, its folder must never be written again.
"""

import base64
import gzip
import json
import tempfile
from itertools import chain
from pathlib import Path

from support.shop import learn, shop_config, shop_rows
from tensortide import Client
from tensortide.state.migrations import FORMAT
from tensortide.store.model_file import save_model
from tensortide.store.redis_store import RedisStore
from tensortide_services.dev.redis_server import RedisServer

FOLDER = Path(__file__).parents[1] / "store" / "fixtures"
FORMATS = sorted(int(path.name.removeprefix("format-")) for path in FOLDER.iterdir())
DAYS = 16
CELLS = {"user": ["cook1", "hiker2"], "item": ["pan0", "boot0"], "day": "2024-01-15"}
_AMOUNTS = {"value": "stars", "missing": "zero"}
FAMILIES = {
    "poisson": {},
    "gaussian": _AMOUNTS,
    "dtd": {**_AMOUNTS, "model": {"solver": "dtd"}},
    "completion": {"value": "stars", "missing": "unknown"},
    "online-gcp": {"model": {"solver": "online-gcp"}},
    "bernoulli": {"model": {"loss": "bernoulli-odds"}},
}


def family_config(family, name, url):
    return shop_config(name, url, retention=12, **FAMILIES[family])


def dump_keys(connection):
    """As plain values, since what DUMP gives depends on the server's version."""
    redis, keys = connection.redis, {}
    for key in sorted(redis.keys(f"{connection.prefix}*")):
        match redis.type(key):
            case b"string":
                command, values = "SET", [redis.get(key)]
            case b"list":
                command, values = "RPUSH", redis.lrange(key, 0, -1)
            case b"zset":
                scored = redis.zrange(key, 0, -1, withscores=True, score_cast_func=bytes)
                command, values = "ZADD", chain(*map(reversed, scored))
            case b"hash":
                command, values = "HSET", chain(*sorted(redis.hgetall(key).items()))
        encoded = [base64.b64encode(value).decode() for value in values]
        keys[key.decode().removeprefix(connection.prefix)] = [command, *encoded]
    return keys


def load_keys(connection, keys):
    for key, (command, *values) in keys.items():
        decoded = map(base64.b64decode, values)
        connection.redis.execute_command(command, connection.prefix + key, *decoded)


def load_fixture(connection, family, stored_format=1):
    """Put a stored model into Redis. Returns what it predicted for CELLS when it was written."""
    path = FOLDER / f"format-{stored_format}" / f"{family}.redis.gz"
    stored = json.loads(gzip.decompress(path.read_bytes()))
    load_keys(connection, stored["keys"])
    return stored["predicted"]


def write_fixtures(url):
    folder = FOLDER / f"format-{FORMAT}"
    folder.mkdir(parents=True, exist_ok=True)
    for family in FAMILIES:
        config = family_config(family, family, url)
        store = RedisStore(config.redis, family)
        store.claim()
        state = learn(config, shop_rows(range(DAYS)), after_window=store.commit)
        save_model(state, folder / f"{family}.npz")
        predicted = Client.from_state(state).predict(CELLS).values.tolist()
        content = json.dumps({"predicted": predicted, "keys": dump_keys(store.connection)})
        (folder / f"{family}.redis.gz").write_bytes(gzip.compress(content.encode(), mtime=0))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, RedisServer(Path(scratch)) as server:
        write_fixtures(server.url)
