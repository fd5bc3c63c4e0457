"""Getting requests answered off the event loop, and again if the snapshot could not."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from itertools import chain, islice
from typing import Any

from tensortide.store.remote_reader import NotHeld, Outdated
from tensortide_services.server.answering import Outcome, answer_all, as_outcome
from tensortide_services.server.faults import RequestError
from tensortide_services.server.first_answers import answer_first
from tensortide_services.server.limits import MAX_QUESTIONS, MAX_WAITING
from tensortide_services.server.questions import QUESTION_OF
from tensortide_services.server.refresher import CurrentSnapshot, Refresher

# A round costs as much as several requests, so while they overlap it pays to wait for more.
_GATHERING_SECONDS = 0.003
_TRIES, _TRIES_BEFORE_HOLDING = 8, 3


class _Lane:
    """A thread that answers the waiting requests in rounds of up to `most` questions."""

    def __init__(self, refresher: Refresher, most: int) -> None:
        self._refresher, self._most = refresher, most
        self.thread = ThreadPoolExecutor(1)
        self._waiting: list[tuple[list[Any], asyncio.Future[list[Outcome]]]] = []
        self._draining: asyncio.Task[None] | None = None

    def submit(self, requests: list[Any]) -> asyncio.Future[list[Outcome]]:
        if len(self._waiting) >= MAX_WAITING:
            raise RequestError(HTTPStatus.SERVICE_UNAVAILABLE, "too many requests are waiting")
        loop = asyncio.get_running_loop()
        self._waiting.append((requests, future := loop.create_future()))
        self._draining = self._draining or loop.create_task(self._drain())
        return future

    async def _drain(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            count = questions = 0
            while count < len(self._waiting) and questions < self._most:
                count, questions = count + 1, questions + len(self._waiting[count][0])
            taken, self._waiting = self._waiting[:count], self._waiting[count:]
            requests, began = list(chain.from_iterable(r for r, _ in taken)), loop.time()
            outcomes = iter(await loop.run_in_executor(self.thread, self._answer, requests))
            for own, future in taken:
                found = list(islice(outcomes, len(own)))
                if not future.cancelled():
                    future.set_result(found)
            if count > 1 and questions < self._most:
                await asyncio.sleep(began + _GATHERING_SECONDS - loop.time())
        self._draining = None

    def _answer(self, requests: list[Any]) -> list[Outcome]:
        try:
            if first := self._refresher.first():
                return answer_first(first, requests)
            return answer_all(self._refresher.current(), requests)
        except Exception as error:
            return [as_outcome(error)] * len(requests)


class QuestionDispatcher:
    """`top` has a thread of its own, so that a slow question does not hold it up."""

    def __init__(self, refresher: Refresher) -> None:
        self._refresher = refresher
        self._tops, self._others = _Lane(refresher, MAX_QUESTIONS), _Lane(refresher, 1)

    async def ask(self, requests: list[Any]) -> list[Outcome]:
        """An answer or a `RequestError` for each, all from one snapshot."""
        kinds = [(QUESTION_OF[type(r)].name, getattr(r, "mode", None)) for r in requests]
        lane = self._tops if all(name == "top" for name, _ in kinds) else self._others
        return await self._persist(list(kinds), lambda: lane.submit(requests))

    async def render(self, kind: str, page: Callable[[CurrentSnapshot], str]) -> str | RequestError:
        def attempt() -> list[Outcome]:
            try:
                return [page(self._refresher.current())]
            except Exception as error:
                return [as_outcome(error)]

        loop, thread = asyncio.get_running_loop(), self._others.thread
        return (await self._persist([kind], lambda: loop.run_in_executor(thread, attempt)))[0]

    async def _persist(
        self, kinds: list[Hashable], attempt: Callable[[], Awaitable[list[Outcome]]]
    ) -> list[Outcome]:
        refresher = self._refresher
        for kind in kinds:
            refresher.note_asked(kind)
        for tries in range(1, _TRIES + 1):
            outcomes = await attempt()
            unmet = [
                (kind, outcome)
                for kind, outcome in zip(kinds, outcomes, strict=True)
                if isinstance(outcome, NotHeld | Outdated)
            ]
            if not unmet:
                return outcomes
            if tries == _TRIES or refresher.current().is_stale:
                break
            orders = [refresher.refresh_soon(kind, _to_hold(need, tries)) for kind, need in unmet]
            await asyncio.gather(*map(asyncio.wrap_future, orders))
        refusal = refresher.unavailable()
        return [refusal if isinstance(o, NotHeld | Outdated) else o for o in outcomes]


def _to_hold(need: NotHeld | Outdated, tries: int) -> tuple[str, ...]:
    """Rows that change faster than snapshots are taken have to be in them."""
    if isinstance(need, NotHeld):
        return need.args
    return (need.part,) if tries >= _TRIES_BEFORE_HOLDING else ()
