import json
import resource

import pytest

from tensortide.core.limits import MAX_ORDER, MAX_RANK


def cap_resources():
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


@pytest.mark.parametrize(
    ("modes", "rank", "limit"), [(2, 10**9, MAX_RANK), (1000, 4, MAX_ORDER - 1)]
)
def test_a_model_past_the_limits_is_refused_at_once(cli, tmp_path, modes, rank, limit):
    config = tmp_path / "huge.toml"
    names = json.dumps([f"m{n}" for n in range(modes)])
    config.write_text(
        f'name = "huge"\n[events]\nmodes = {names}\ntime = "t"\nwindow = "1d"\n'
        f"[model]\nrank = {rank}\n"
    )
    result = cli("aggregator", "--config", config, check=False, preexec_fn=cap_resources)
    assert result.returncode == 1
    assert f"<= {limit}" in result.stderr
