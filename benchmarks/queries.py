"""Queries, export, restore and restart on a small and a large model, and `top` beside implicit."""

import argparse
import itertools
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy.sparse import csr_matrix

from benchmarks.served import ServedModel
from benchmarks.timing import print_table, seconds, take_turns
from benchmarks.workloads import zipf_indices
from tensortide import Client
from tensortide.ingest.events.indexer import Indexer
from tensortide.state.history import NUMBERS, read_entries
from tensortide.state.schema.ranking import side_keys
from tensortide.store.redis_store import RedisStore
from tensortide.stream import Stream

# Users, items, and events beyond the first of each id.
SIZES = {"1,000 items": (1000, 1000, 20_000), "1M items": (100_000, 1_000_000, 4_000_000)}
CONFIG = """name = "{name}"
events = {{ modes = ["user", "item"], time = "step", window = "1" }}
redis = {{ url = "{url}" }}
"""


def median_ms(work: Callable[[], object], times: int = 21) -> float:
    return 1e3 * statistics.median(seconds(work) for _ in range(times))


def client_times(model: ServedModel) -> Iterator[tuple[str, float]]:
    client, user = Client(model.server.url, "benchmark"), {"user": "user7"}
    cells = {m: ids.tolist() for m, ids in zip((0, 1), model.random_events(10**5).ids, strict=True)}
    yield "rows, one id", median_ms(lambda: client.rows("item", "item7"))
    yield "rows, 1,000 ids", median_ms(lambda: client.rows("item", cells[1][:1000]))
    yield "first top", median_ms(lambda: client.top("item", user), 1)
    yield "top", median_ms(lambda: client.top("item", user))
    after_commits = []
    for _ in range(5):
        model.learn(model.random_events(10_000))
        after_commits.append(median_ms(lambda: client.top("item", user), 1))
    yield "top after a window of 10,000 events", statistics.median(after_commits)
    yield "predict, one cell", median_ms(lambda: client.predict({**user, "item": "item7"}))
    yield "predict, 100,000 cells", median_ms(lambda: client.predict(cells), 3)
    yield "similar", median_ms(lambda: client.similar("item", "item7"))
    yield "components", median_ms(client.components, 3)


def command_times(model: ServedModel) -> Iterator[tuple[str, float]]:
    config, copy, file = (model.folder / name for name in ("a.toml", "b.toml", "model.npz"))
    for path, name in (config, "benchmark"), (copy, "copy"):
        path.write_text(CONFIG.format(name=name, url=model.server.url))

    def command(text: str, *more: object) -> float:
        line = [sys.executable, "-m", "tensortide_services", *text.split(), *map(str, more)]
        return median_ms(lambda: subprocess.run(line, check=True, capture_output=True), 1)

    for query in ("status", "factor item item7", "top item user=user7"):
        yield f"`query {query}`", command(f"query {query} --config", config)
    yield "`export`", command("export --config", config, "--out", file)
    yield "`query top` from the file", command("query top item user=user7 --model", file)
    yield "`restore`", command("restore --config", copy, "--model", file)

    def restart() -> None:
        state = RedisStore(model.config.redis, "copy").claim()
        Stream(model.config, state), Indexer(model.config, state)

    yield "restart: load the state and index it", median_ms(restart, 1)


def beside_implicit(model: ServedModel) -> Iterator[list[object]]:
    """At the same rank and with the same history, for a different user each time."""
    from implicit.cpu.als import AlternatingLeastSquares

    client, state = Client(model.server.url, "benchmark"), model.stream.state
    peer = AlternatingLeastSquares(factors=model.config.settings.rank)
    peer.user_factors, peer.item_factors = model.stream.model.factors[:2]
    keys = side_keys(0, 1)
    owners, entries = read_entries(keys.slots.get(state).data, keys.log.get(state), 1 + NUMBERS)
    pairs = np.column_stack([owners, entries[:, 0]])
    history = csr_matrix((np.ones(len(pairs), np.float32), tuple(pairs.T)))
    # Drawn by their events, as the users who ask are the active ones.
    rows = model.rng.choice(pairs[:, 0], 21).tolist()
    users = itertools.cycle([(row, {"user": state.ids[0][row]}, history[row]) for row in rows])

    def compare(unseen: bool) -> list[object]:
        def theirs() -> None:
            row, _, own = next(users)
            peer.recommend(row, own, filter_already_liked_items=unseen)

        def ours() -> None:
            client.top("item", next(users)[1], exclude_seen=unseen)

        ms = take_turns({"ours": lambda: median_ms(ours), "theirs": lambda: median_ms(theirs)}, 5)
        return ["unseen items" if unseen else "all items", *ms.values(), ms["theirs"] / ms["ours"]]

    return map(compare, (False, True))


def main(argv: list[str] | None = None) -> None:
    argparse.ArgumentParser(description=__doc__).parse_known_args(argv)
    columns = []
    for name, (users, items, count) in SIZES.items():
        with (
            tempfile.TemporaryDirectory() as folder,
            ServedModel(Path(folder), users, items) as model,
        ):
            drawn = np.stack([zipf_indices(model.rng, size, count) for size in model.sizes])
            for window in np.array_split(drawn, 20, axis=1):
                model.learn(model.events(*window))
            columns.append(dict([*client_times(model), *command_times(model)]))
            if find_spec("implicit"):
                header = ["Among", "top, ms", "recommend, ms", "Times faster"]
                print_table(f"The best 10 of {name}", header, beside_implicit(model))
    rows = ([task, *(column[task] for column in columns)] for task in columns[0])
    print_table("Milliseconds, through Redis", ["", *SIZES], rows)


if __name__ == "__main__":
    main()
