"""Whether events wait, and whether the services are held up by a gap."""

from collections.abc import Iterator

from tensortide.state.keys import HasMeta
from tensortide.store.connection import Connection
from tensortide_services.check.finding import Finding
from tensortide_services.protocol.checkpoint import stored_checkpoint
from tensortide_services.protocol.reports import Pace
from tensortide_services.runtime.lease import read_note


def check_pipeline(connection: Connection, model: HasMeta | None) -> Iterator[Finding]:
    checkpoint, pace = stored_checkpoint(model), read_note(connection, Pace)
    if gap := (pace and pace.gap) or checkpoint.loss:
        yield Finding("error", "Gap", gap)
    if checkpoint.waiting:
        yield Finding("ok", "Open windows", str(checkpoint.waiting))
