import pytest

from tensortide.config.root import load_config
from tensortide.errors import InputError

FILE = """
name = "shop"

[kafka]
"bootstrap.servers" = "one:9092"
sasl.password = "hunter2"

[events]
modes = ["user", "hour(at)"]
time = "at"
window = "1d"
"""


@pytest.fixture
def load(tmp_path):
    def load(text=FILE, **environment):
        (tmp_path / "shop.toml").write_text(text)
        return load_config(tmp_path / "shop.toml", environment)

    return load


def test_counts_default_to_poisson_and_values_to_gaussian(load):
    assert load().settings.loss == "poisson"
    settings = load(FILE + 'value = "stars"\nmissing = "unknown"').settings
    assert (settings.loss, settings.missing) == ("gaussian", "unknown")


def test_the_environment_overrides_the_file(load):
    config = load(
        TENSORTIDE_NAME="42",
        TENSORTIDE_REDIS__URL="redis://elsewhere:1",
        TENSORTIDE_REDIS__PASSWORD="0123",
        TENSORTIDE_KAFKA__BOOTSTRAP_SERVERS="two:9092",
        TENSORTIDE_EVENTS__MODES="a, b",
        TENSORTIDE_EVENTS__RETENTION="50",
        TENSORTIDE_MODEL__RANK="4",
        TENSORTIDE_MODEL__SOLVER="online-gcp",
        TENSORTIDE_MODEL__GCP__TIME_RATE="0.5",
        TENSORTIDE_WORKER_PORT="tcp://10.0.0.1:80",
    )
    assert config.name == "42"
    assert (config.redis.url, config.redis.password) == ("redis://elsewhere:1", "0123")
    assert config.kafka == {"bootstrap.servers": "two:9092", "sasl.password": "hunter2"}
    assert (config.events.modes, config.events.retention) == (["a", "b"], 50)
    assert (config.settings.rank, config.settings.gcp.time_rate) == (4, 0.5)
    assert "hunter2" not in repr(config)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (FILE + "windw = 1", "windw"),
        (FILE + "[model]\nrnak = 3", "rnak"),
        (FILE + "[model]\nrank = 0", "rank"),
        (FILE + "[modle]", "modle"),
        (FILE + 'value = "stars"', "missing"),
        (FILE + 'missing = "unknown"', "value"),
        (FILE + '[model]\nmissing = "unknown"', r"\[events\]"),
        (FILE + '[model]\nloss = "gamma"', "above 0"),
        (FILE + 'timezone = "Mars/Base"', "Mars/Base"),
        (FILE + 'time_format = "iso"', "time_format"),
        (FILE.replace("1d", "daily"), "daily"),
        (FILE.replace("1d", "1"), "unit"),
        (FILE.replace("hour(at)", "user"), "twice"),
        (FILE.replace("hour(at)", "at"), "'at' is the time"),
        (FILE.replace('time = "at"', ""), "time"),
        (FILE.replace("shop", "a}{b"), "name"),
        (FILE.replace("shop", "shop.events"), "name"),
        (FILE.replace('"hunter2"', '["hunter2"]'), "kafka"),
        (FILE.replace('"hunter2"', "hunter2"), "line 6"),
        (FILE + '[redis]\nurl = "http://me:hunter2@host"', "Redis URL"),
    ],
)
def test_an_error_names_the_fault_and_no_secret(load, text, named):
    with pytest.raises(InputError, match=named) as caught:
        load(text)
    assert "hunter2" not in str(caught.value)


def test_a_misspelt_variable_is_an_error(load):
    with pytest.raises(InputError, match="TENSORTIDE_REDDIS__URL"):
        load(TENSORTIDE_REDDIS__URL="redis://host")
    with pytest.raises(InputError, match="uri"):
        load(TENSORTIDE_REDIS__URI="redis://host")
