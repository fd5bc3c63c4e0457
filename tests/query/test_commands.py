import json
import re
import subprocess
import sys

import msgspec
import numpy as np
import pytest

from support.manual import blocks
from support.shop import learn, shop_config, shop_rows
from support.states import assert_same_state
from tensortide import Client
from tensortide.store.model_file import load_model, save_model
from tensortide.store.redis_store import RedisStore

ODD_ID = "[bold]a=b\x1b[2J:smile:[/x]"


@pytest.fixture(scope="module")
def state():
    odd = [{**row, "item": ODD_ID} for row in shop_rows([9])]
    return learn(shop_config(), shop_rows(range(10)) + odd)


@pytest.fixture(scope="module")
def model(state, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "shop.npz"
    save_model(state, path)
    return path


@pytest.fixture
def write_config(tmp_path, redis_url):
    def write(name, rank=4, url=redis_url):
        events = 'modes = ["user", "item"]\ntime = "day"\nwindow = "1d"'
        tables = f'[events]\n{events}\n[model]\nrank = {rank}\n[redis]\nurl = "{url}"\n'
        (tmp_path / f"{name}.toml").write_text(f'name = "{name}"\n{tables}')
        return tmp_path / f"{name}.toml"

    return write


@pytest.fixture
def serve(model):
    def commit(name, url):
        store = RedisStore(shop_config(url=url).redis, name)
        store.claim()
        store.commit(state := load_model(model))
        return store, state

    return commit


@pytest.mark.parametrize(
    ("command", "ask"),
    [
        ("factor item pan0 boot1", lambda c: {"rows": c.rows("item", ["pan0", "boot1"])}),
        ("factor day", lambda c: {"ids": c.factor("day")[0]}),
        (
            "predict user=cook1 user=x item=pan0",
            lambda c: c.predict({0: ["cook1", "x"], 1: "pan0"}),
        ),
        (
            "top item user=cook1 -k 3 --exclude-seen --deny pan9",
            lambda c: c.top("item", {"user": "cook1"}, 3, exclude_seen=True, deny=["pan9"]),
        ),
        ("similar item pan0 --allow pan1", lambda c: c.similar("item", "pan0", allow=["pan1"])),
        ("components -k 2", lambda c: c.components(2)),
    ],
)
def test_json_holds_the_clients_answer(cli, state, model, command, ask):
    printed = json.loads(cli("query", *command.split(), "--model", model, "--json").stdout)
    expected = msgspec.json.encode(ask(Client.from_state(state)), enc_hook=np.ndarray.tolist)
    assert printed.items() >= json.loads(expected).items()


@pytest.mark.parametrize(
    "command",
    [
        ["top", "item", "-k", "99"],
        ["components"],
        ["factor", "item"],
        ["predict", f"item={ODD_ID}"],
    ],
)
def test_an_id_is_printed_as_text(cli, model, command):
    printed = cli("query", *command, "--model", model, env={"COLUMNS": "400"}).stdout
    assert r"[bold]a=b\x1b[2J:smile:[/x]" in printed
    assert "fallback" not in printed


def test_an_empty_ranking_says_so(cli, model):
    printed = cli("query", "top", "item", "--allow", "nothing", "--model", model).stdout
    assert printed == "No item is left to list.\n"


def test_cells_come_from_a_file_as_people_save_it(cli, state, model, tmp_path):
    path = tmp_path / "cells.csv"
    path.write_bytes(
        "\ufeffDay;Note;User\r\n2 Jan 2024;a;cook1\r\n\r\n6 Jan 2024;b; hiker2\r\n".encode()
    )
    command = "query", "predict", "item=pan0", "--cells", path, "--model", model, "--json"
    cells = {"user": ["cook1", "hiker2"], "item": "pan0", "day": ["2024-01-02", "2024-01-06"]}
    expected = Client.from_state(state).predict(cells).values.tolist()
    assert json.loads(cli(*command).stdout) == {"values": expected, "unknown": {}}
    path.write_text("user,note\ncook1,a\n,b\n")
    assert "line 3 has no user" in cli(*command, check=False).stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("status", "give either --config"),
        ("top item cook1 --model {model}", "not of the form MODE=ID"),
        ("vectors item --for-each user --out {model}.csv --model {model}", "a .parquet file"),
        ("factor item nothing --model {model}", "has not seen the item 'nothing'"),
    ],
)
def test_mistakes_get_one_line(cli, model, command, message):
    result = cli("query", *command.format(model=model).split(), check=False)
    assert result.returncode == 1
    assert message in result.stderr
    assert result.stderr.count("\n") == 1


def test_export_and_restore_carry_a_model_to_an_empty_redis(
    cli, serve, write_config, name, redis_url, start_redis, tmp_path
):
    store, state = serve(name, redis_url)
    backup, empty = tmp_path / "backup.npz", start_redis().url
    config = write_config(name)
    refused = cli("export", "--config", config, "--out", config, check=False)
    assert "would overwrite the input" in refused.stderr
    cli("export", "--config", config, "--out", backup)

    refused = cli("restore", "--config", write_config(name), "--model", backup, check=False)
    assert "already holds a model" in refused.stderr
    refused = cli(
        "restore", "--config", write_config(name, 5, empty), "--model", backup, check=False
    )
    assert "rank is 4 there and 5 here" in refused.stderr
    restored = cli("restore", "--config", write_config(name, 4, empty), "--model", backup, "--json")
    assert json.loads(restored.stdout).items() >= {"events": 770, "windows": 10}.items()

    copy = RedisStore(shop_config(url=empty).redis, name)
    learn(shop_config(), shop_rows(range(10, 13)), state, store.commit)
    learn(shop_config(), shop_rows(range(10, 13)), copy.claim(), copy.commit)
    assert_same_state(copy.load(), store.load())


def test_queries_load_neither_numba_nor_kafka(serve, write_config, name, redis_url):
    serve(name, redis_url)
    command = [sys.executable, "-X", "importtime", "-m", "tensortide_services", "query", "top"]
    arguments = ["item", "user=cook1", "--exclude-seen", "--config", write_config(name)]
    result = subprocess.run([*command, *arguments], capture_output=True, text=True, check=True)
    assert "score" in result.stdout
    assert not re.search(r"\| +(numba|confluent_kafka|polars)\b", result.stderr)


def test_the_manuals_redis_cli_example_reads_a_row(serve, start_redis):
    server = start_redis()
    serve("shop", server.url)
    (example,) = [b.text for b in blocks("storage.md") if b.text.startswith("redis-cli")]
    example = example.replace("redis-cli", f"redis-cli -p {server.port}")
    printed = subprocess.run(example, shell=True, capture_output=True, text=True, check=True).stdout
    expected = Client(server.url, "shop").rows("item", "pan3")[0]
    np.testing.assert_allclose(list(map(float, printed.split())), expected, rtol=1e-5, atol=1e-9)
