"""The HTTP service on a thread of the test's own process."""

import threading
from contextlib import contextmanager

import requests

from tensortide_services.dev.process import wait_until
from tensortide_services.runtime.health import Health
from tensortide_services.runtime.metrics import Metrics
from tensortide_services.server.access import Access
from tensortide_services.server.app import make_app
from tensortide_services.server.listening import listen, make_server
from tensortide_services.server.refresher import Refresher


class Api:
    def __init__(self, url, refresher=None):
        self.url, self.refresher, self.session = url, refresher, requests.Session()
        self.session.trust_env = False

    def get(self, path, **options):
        return self.session.get(self.url + path, **options)

    def post(self, question, **options):
        return self.session.post(f"{self.url}/v1/{question}", **options)

    def ask(self, question, **arguments):
        reply = self.post(question, json=arguments)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def wait_for_version(self, version):
        wait_until(lambda: self.post("status", json={}).json().get("version") == version)


@contextmanager
def serving(origin, access=None, wait=True):
    metrics, health = Metrics("server", "shop"), Health()
    refresher = Refresher(origin, metrics, health)
    server = make_server(make_app("shop", refresher, access or Access(), metrics, health))
    with listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        api = Api(f"http://127.0.0.1:{listener.getsockname()[1]}", refresher)
        thread.start()
        try:
            wait_until(lambda: api.get("/readyz" if wait else "/livez").ok)
            yield api
        finally:
            api.session.close()
            server.should_exit = True
            thread.join()
