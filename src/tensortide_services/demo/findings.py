"""What the model found in the flights, for a terminal."""

from tensortide.client import Client
from tensortide_services.cli.output import print_table, sparkline

# An id is named if it has at least this share of its component.
_NOTABLE = 0.08


def print_components(client: Client) -> None:
    rows = []
    for component in client.components(k=3).components:
        carriers, destinations, hours = (
            [id for place, (id, share) in enumerate(ids) if share >= _NOTABLE or not place]
            for ids in component.top.values()
        )
        year = sparkline(component.profile, width=12)
        rows.append(
            [f"{component.weight:,.0f}", carriers, destinations, sorted(map(int, hours)), year]
        )
    title = "Components: who flies where, and when"
    print()
    print_table(["flights", "carriers", "to", "at hours", "Jan to Dec"], rows, title)


def print_anomalies(client: Client) -> None:
    rows = [
        [day.window, f"{day.score:.1f}", f"{day.observed:,.0f}", f"{day.expected:,.0f}"]
        for day in client.anomalies(k=5)
    ]
    title = "The most unusual days, each scored before the model had seen it"
    print()
    print_table(["day", "score", "flights", "expected"], rows, title)
