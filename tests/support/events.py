"""Small configurations and events, for the tests of decoding and of files."""

import json

from tensortide.config.root import parse_config
from tensortide.ingest.events.decoder import Decoder

VALUED = {"value": "v", "missing": "zero"}


def configure(model=None, **events):
    table = {"modes": ["u", "i"], "time": "t", "window": "1d", **events}
    return parse_config({"name": "test", "events": table, "model": model or {}})


def message(**fields):
    return json.dumps(fields).encode()


def decode(config, rows):
    """Rows of (u, i, t) or (u, i, t, v), which must all be good."""
    payloads = [message(**dict(zip("uitv", row, strict=False))) for row in rows]
    events, rejects, _ = Decoder(config).decode(payloads)
    assert not rejects
    return events


def listed(events):
    """Each event as (ids..., Unix seconds, value)."""
    columns = [ids.tolist() for ids in events.ids]
    return list(zip(*columns, (events.times / 1e6).tolist(), events.values.tolist(), strict=True))
