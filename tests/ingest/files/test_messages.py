import numpy as np
import pytest

from support.events import VALUED, configure, listed
from tensortide.ingest.events.decoder import Decoder
from tensortide.ingest.files.messages import as_messages

FILE = """U;I;T;V;born
007; "x" ;14.04.2020 01:30;1,5;13.01.1990 00:00
NA;é\u2028e;13.04.2020 23:00;0,1;13.02.1990 00:00
;skipped;13.04.2020 23:00;1;13.02.1990 00:00
"""


@pytest.mark.parametrize("arrow", [False, True])
@pytest.mark.parametrize("time_format", [None, "%d.%m.%Y %H:%M", "%Y-%m-%dT%H:%MZ", "unix-ms"])
def test_the_services_read_the_events_that_fit_reads(read, arrow, time_format):
    modes = ["u", "i", "hour(t)", "month(born)"]
    config = configure(modes=modes, timezone="Europe/Paris", time_format=time_format, **VALUED)
    found = read(FILE, config, time_format=time_format and "%d.%m.%Y %H:%M")
    ((payloads, count),) = as_messages(config, found, arrow)
    events, rejects, _ = Decoder(config).decode(payloads)
    assert (count, rejects) == (2, [])
    assert listed(events) == listed(found.events.whole())[::-1]


def test_arrow_batches_are_in_time_order_and_fit_in_a_message(read):
    rows = (f"{'u' * 200}{n},b,{n * 7919 % 10_000},1\n" for n in range(10_000))
    config = configure(window="1", **VALUED)
    lots = as_messages(config, read("u,i,t,v\n" + "".join(rows), config), arrow=True)
    payloads = [payload for lot, _ in lots for payload in lot]
    assert max(map(len, payloads)) < 900_000
    np.testing.assert_array_equal(Decoder(config).decode(payloads).events.times, range(10_000))
