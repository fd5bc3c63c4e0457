"""The routes."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cache, partial
from http import HTTPStatus
from typing import Any

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from tensortide_services.runtime.health import Health
from tensortide_services.runtime.metrics import Metric, Metrics
from tensortide_services.server import live_report
from tensortide_services.server.access import Access
from tensortide_services.server.dispatch import QuestionDispatcher
from tensortide_services.server.docs_page import render_docs
from tensortide_services.server.faults import Problem, RequestError
from tensortide_services.server.limits import MAX_BODY_BYTES
from tensortide_services.server.openapi import openapi_document
from tensortide_services.server.questions import QUESTIONS, BatchRequest, encode
from tensortide_services.server.refresher import Refresher

Endpoint = Callable[[Request], Awaitable[Response]]

_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'; script-src 'nonce-{}'"
)
_HEADERS: dict[int, dict[str, str]] = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": 'Basic realm="tensortide"'},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "1"},
}


def make_app(
    name: str, refresher: Refresher, access: Access, metrics: Metrics, health: Health
) -> Starlette:
    """It runs the refresher for as long as it is served."""
    dispatcher, document = QuestionDispatcher(refresher), openapi_document(bool(access.token))
    incomplete = metrics(Metric.ANSWERS_WITHOUT_HISTORY_TOTAL)

    async def answers(requests: list[Any]) -> list[Any]:
        outcomes = await dispatcher.ask(requests)
        found = [o.problem if isinstance(o, RequestError) else o for o in outcomes]
        if count := sum(not isinstance(a, Problem) and a.snapshot.without_history for a in found):
            incomplete.inc(count)
        return found

    async def question(decoder: msgspec.json.Decoder[Any], request: Request) -> Response:
        (answer,) = await answers([await _read(request, decoder)])
        if isinstance(answer, Problem):
            return _refused(answer)
        is_small = type(answer) is QUESTIONS["top"].answer
        return _json(answer) if is_small else await asyncio.to_thread(_json, answer)

    async def batch(decoder: msgspec.json.Decoder[Any], request: Request) -> Response:
        questions = (await _read(request, decoder)).questions
        if not refresher.first():
            refresher.current()
        return await asyncio.to_thread(_json, {"answers": await answers(questions)})

    async def report(render: Callable[..., str], request: Request) -> Response:
        query = request.query_params
        page = await dispatcher.render(render.__name__, partial(render, name, query))
        if isinstance(page, str):
            return _page(page)
        return _page(live_report.refusal(name, page.problem.error), page.problem.status)

    async def openapi(_: Request) -> Response:
        return _json(document)

    async def docs(_: Request) -> Response:
        nonce = secrets.token_hex(16)
        return _page(render_docs(document, nonce), nonce=nonce)

    async def exposition(_: Request) -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    def route(method: str, path: str, endpoint: Endpoint) -> Route:
        return Route(path, _guarded(endpoint, path, access, metrics), methods=[method])

    @asynccontextmanager
    async def refreshing(_: Starlette) -> AsyncIterator[None]:
        refresher.start()
        yield
        refresher.stop()

    # Routes are tried in order.
    ordered = sorted(QUESTIONS.values(), key=lambda q: q.name != "top")
    decoder = msgspec.json.Decoder
    routes = [
        *(route("POST", f"/v1/{q.name}", partial(question, decoder(q.request))) for q in ordered),
        route("POST", "/v1/batch", partial(batch, decoder(BatchRequest))),
        route("GET", "/", partial(report, live_report.overview)),
        route("GET", "/incident", partial(report, live_report.incident)),
        route("GET", "/id", partial(report, live_report.one_id)),
        route("GET", "/openapi.json", openapi),
        route("GET", "/docs", docs),
        route("GET", "/metrics", exposition),
        Route("/livez", partial(_probe, health.why_not_alive)),
        Route("/readyz", partial(_probe, health.why_not_ready)),
    ]
    app = Starlette(
        routes=routes, lifespan=refreshing, exception_handlers={HTTPException: _no_such_route}
    )
    app.router.redirect_slashes = False
    return app


def _guarded(endpoint: Endpoint, path: str, access: Access, metrics: Metrics) -> Endpoint:
    """Checks access, turns a refusal into its response, and counts."""
    counter = cache(lambda status: metrics(Metric.REQUESTS_TOTAL, path, status))
    timer = cache(lambda: metrics(Metric.REQUEST_SECONDS, path))

    async def guarded(request: Request) -> Response:
        began = time.perf_counter()
        try:
            access.check(request.scope)
            response = await endpoint(request)
        except RequestError as refusal:
            response = _refused(refusal.problem)
        counter(response.status_code).inc()
        timer().observe(time.perf_counter() - began)
        return response

    return guarded


async def _read(request: Request, decoder: msgspec.json.Decoder[Any]) -> Any:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                message = f"the body has more than {MAX_BODY_BYTES:,} bytes"
                raise RequestError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message, "body")
        return decoder.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, ClientDisconnect) as error:
        raise RequestError.of_decoding(error) from None


async def _probe(find_fault: Callable[[], str | None], _: Request) -> Response:
    fault = find_fault()
    status = HTTPStatus.SERVICE_UNAVAILABLE if fault else HTTPStatus.OK
    return PlainTextResponse(f"{fault or 'ok'}\n", status)


async def _no_such_route(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    problem = Problem(error.status_code, f"{error.detail}; /docs lists the questions")
    return Response(encode(problem), problem.status, error.headers, "application/json")


def _json(answer: Any) -> Response:
    return Response(encode(answer), media_type="application/json")


def _refused(problem: Problem) -> Response:
    headers = _HEADERS.get(problem.status)
    return Response(encode(problem), problem.status, headers, "application/json")


def _page(html: str, status: int = 200, nonce: str = "") -> Response:
    policy = _POLICY.format(nonce or secrets.token_hex(16))
    headers = {"Content-Security-Policy": policy, "Cache-Control": "no-store"}
    return Response(html.encode(errors="replace"), status, headers, "text/html")
