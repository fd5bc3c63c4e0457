"""Memory in the services and in Redis, while short-lived ids come and expire."""

import argparse
import re
from collections.abc import Iterator

import numpy as np
import polars as pl
from tests.support.deployment import ROLES
from tests.support.serving import Api

from benchmarks.native_peers import memory_bytes
from benchmarks.services import arrow_batches, deployed
from benchmarks.timing import print_table
from benchmarks.workloads import zipf_indices
from tensortide_services.dev.pipeline import only_overrides
from tensortide_services.dev.process import start_tensortide

CARTS_PER_WINDOW, SPAN, ITEMS = 20_000, 10, 10_000


def run(ids: int, expires: bool) -> Iterator[tuple[object, ...]]:
    """Each cart has an event in its first window and one in the next."""
    events = {
        "modes": ["cart", "item"],
        "window": "1",
        "expire": {"cart": SPAN} if expires else None,
    }
    rng, windows, sent = np.random.default_rng(0), ids // CARTS_PER_WINDOW, [0, 0]
    with deployed(1, {}, events=events, pipeline={"lateness": 0}) as deployment:
        deployment.start_all(workers=1)
        options, log = ("--config", deployment.path, "--port", 0), deployment.folder / "server.log"
        server = deployment.enter_context(
            start_tensortide("serve", *options, log=log, env=only_overrides({}))
        )
        api = Api(deployment.wait(lambda: re.search(r"http://[\d.:]+", server.output))[0])
        processes = [*(deployment.running[role][0] for role in ROLES), server]
        for step in range(windows):
            carts = np.arange(max(step - 1, 0) * CARTS_PER_WINDOW, (step + 1) * CARTS_PER_WINDOW)
            frame = pl.DataFrame({"cart": carts, "item": zipf_indices(rng, ITEMS, len(carts))})
            deployment.send(
                arrow_batches(frame.with_columns(cart=pl.format("cart-{}", "cart"), t=step))
            )
            sent.append(sent[-1] + len(frame))
            # The test cluster keeps only a few windows.
            deployment.wait(lambda: deployment.counts().events >= sent[-3])
            api.post("top", json={"mode": "item", "given": {"cart": f"cart-{carts[0]}"}})
            if (step + 1) % max(windows // 10, 5) == 0:
                sizes = [memory_bytes("VmRSS", process.pid) for process in processes]
                sizes.append(deployment.store.connection.info()["used_memory"])
                counts = carts[-1] + 1, deployment.store.head().catalog.ids[0]
                yield *(f"{count:,}" for count in counts), *(round(size / 1e6) for size in sizes)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short-lived-ids", type=int, default=10_000_000)
    parser.add_argument("--no-expiry", action="store_true", help="keep them, for comparison")
    arguments = parser.parse_known_args(argv)[0]
    header = ["Ids seen", "Rows", *(role.title() for role in ROLES), "Server", "Redis"]
    rows = run(arguments.short_lived_ids, not arguments.no_expiry)
    print_table("MB of memory, at rank 16", header, rows)


if __name__ == "__main__":
    main()
