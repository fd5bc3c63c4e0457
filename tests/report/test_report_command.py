import json

import pytest

from support.traffic import Traffic
from tensortide import StreamingCP
from tensortide.config.connections import RedisConfig
from tensortide.report.page import render_report
from tensortide.store.model_file import save_model
from tensortide.store.redis_store import RedisStore


def test_redis_and_a_file_give_the_same_page(cli, name, redis_url, tmp_path):
    state = Traffic(retention=35).run(40).run(1, 30).state
    store = RedisStore(RedisConfig(url=redis_url), name)
    store.claim()
    store.commit(state)
    save_model(state, tmp_path / f"{name}.npz")
    (tmp_path / "visits.toml").write_text(
        f'name = "{name}"\nredis.url = "{redis_url}"\n'
        'events = { modes = ["user", "page"], time = "at", window = "1d" }\n'
    )
    served, saved = tmp_path / "served.html", tmp_path / "saved.html"
    cli("report", "--config", tmp_path / "visits.toml", "--out", served)
    done = cli("report", "--model", tmp_path / f"{name}.npz", "--out", saved, "--json")
    assert json.loads(done.stdout) == {"report": str(saved)}
    assert served.read_bytes() == saved.read_bytes()
    assert "Drop to" in saved.read_text(encoding="utf-8")


@pytest.mark.parametrize(("out", "cause"), [("model.npz", "overwrite"), ("no/a.html", "write")])
def test_a_bad_destination_is_refused_and_the_model_is_kept(cli, tmp_path, out, cause):
    model = tmp_path / "model.npz"
    save_model(Traffic().run(2).state, model)
    before = model.read_bytes()
    done = cli("report", "--model", model, "--out", tmp_path / out, check=False)
    assert done.returncode and done.stderr.startswith("error:") and cause in done.stderr
    assert model.read_bytes() == before


def test_a_model_of_indices_has_cards_but_no_scores():
    model = StreamingCP(rank=2).partial_fit([[0, 0, 0], [1, 2, 0], [1, 1, 1]], [1, -2, 3])
    page = render_report(model.state, "indices")
    assert page.count('class="card component"') == 2
    assert "Most unusual" not in page


@pytest.mark.parametrize("window", ["1s", "1mo", "1"])
@pytest.mark.parametrize("windows", [1, 5])
def test_a_very_short_stream_has_a_whole_page(window, windows):
    page = render_report(Traffic(window).run(windows).state, "short")
    assert "No window scored" in page
    assert "nan" not in page
