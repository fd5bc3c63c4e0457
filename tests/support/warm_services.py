"""What a service loads before it can work. The processes of a test are forked from this.

Nothing here may make polars compute, since its threads would not survive the fork.
"""

import os
import secrets
from importlib import import_module

import numpy as np

from tensortide.core.calendar import Calendar
from tensortide.ingest.events import ids
from tensortide_services.protocol.watermark import TimeRules, Watermark
from tensortide_services.runtime.lease import Lease

for name in (
    "pyarrow",
    "tensortide_services.aggregator.loop",
    "tensortide_services.cli.app",
    "tensortide_services.partitioner.loop",
    "tensortide_services.worker.loop",
):
    import_module(name)


def _draw_own_secrets():
    ids._SEEDS, Lease._TOKEN = (secrets.randbits(63), secrets.randbits(63)), secrets.token_hex(8)


os.register_at_fork(after_in_child=_draw_own_secrets)

# The first kernel of a process sets numba up, which takes longer than all the imports.
Watermark(TimeRules(Calendar("1"), 1, 1, 1)).follow(np.arange(3), np.arange(3))
