import json
import logging

from support.deployment import config_with
from tensortide_services.runtime.logs import JsonFormatter


def test_no_secret_reaches_a_log():
    config = config_with(
        kafka={"sasl.password": 'one"1', "ssl.key.password": "two2", "sasl.username": "reader"},
        redis={"url": "redis://user:thr%40ee@localhost", "password": "four4"},
    )
    error = ValueError('reader one"1 two2 thr@ee thr%40ee four4')
    record = logging.makeLogRecord({"msg": "failed", "exc_info": (ValueError, error, None)})
    entry = json.loads(JsonFormatter("worker", config).format(record))
    assert entry["message"].endswith("reader *** *** *** *** ***")
