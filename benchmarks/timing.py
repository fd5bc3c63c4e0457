"""Timing programs against each other, and printing the outcome."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def take_turns(programs: Mapping[str, Callable[[], float]], rounds: int = 3) -> dict[str, float]:
    """The least figure that each program reports. Turns spread the machine's noise over all."""
    figures = [{name: program() for name, program in programs.items()} for _ in range(rounds)]
    return {name: min(figure[name] for figure in figures) for name in programs}


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown, a row at a time, as rows may take long to measure."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(_cell(value) for value in row)} |", flush=True)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else str(value)
