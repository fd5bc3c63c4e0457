"""What a service loads before it can work. The processes of a test are forked from this.

It leaves out our modules that use polars, whose threads would not survive the fork.
"""

from importlib import import_module

import numpy as np

from tensortide.core.calendar import Calendar
from tensortide_services.protocol.watermark import TimeRules, Watermark

for name in (
    "confluent_kafka.admin",
    "polars",
    "prometheus_client",
    "pyarrow",
    "tensortide.model",
    "tensortide.store.redis_store",
    "tensortide_services.cli.app",
):
    import_module(name)

# The first kernel of a process sets numba up, which takes longer than all the imports.
Watermark(TimeRules(Calendar("1"), 1, 1, 1)).follow(np.arange(3), np.arange(3))
