"""Steps for forecasts. They start from the time rows that a model holds, which need no change."""

from tensortide.state.state import State


def drop_completions_forecast(state: State) -> None:
    state.arrays.pop("completion/persistence", None)
