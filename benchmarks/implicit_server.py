"""implicit's `recommend` behind the stack of `tensortide serve`, with everything in memory."""

import sys

import msgspec
import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tensortide_services.server.listening import listen, run_app

stored = np.load(sys.argv[1])
model = AlternatingLeastSquares(factors=stored["items"].shape[1], num_threads=1)
model.user_factors, model.item_factors = stored["users"], stored["items"]
pairs = stored["pairs"]
history = csr_matrix((np.ones(pairs.shape[1], np.float32), tuple(pairs)))
rows = {name: row for row, name in enumerate(stored["user_ids"].astype(str).tolist())}
items = stored["item_ids"].astype(str)
del pairs


async def top(request: Request) -> Response:
    row = rows[msgspec.json.decode(await request.body())["given"]["user"]]
    found, scores = model.recommend(row, history[row])
    answer = {"ids": items[found].tolist(), "scores": scores.tolist()}
    return Response(msgspec.json.encode(answer), media_type="application/json")


listener = listen("127.0.0.1", 0)
print(f"serving on 127.0.0.1:{listener.getsockname()[1]}", flush=True)
run_app(Starlette(routes=[Route("/v1/top", top, methods=["POST"])]), listener)
