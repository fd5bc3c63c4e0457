import json
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from tensortide_services.dev.process import free_port, wait_until

FLIGHTS = 328_518


def processes_marked(mark):
    """By their environment, which the demo's children inherit."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if mark.encode() in (process / "environ").read_bytes():
                found.append((process / "cmdline").read_bytes())
    return found


@pytest.mark.timeout(600)
def test_streams_the_year_through_the_services(cli, tmp_path, name):
    # The variables of a real deployment must not lead the demo there.
    theirs = {
        "TENSORTIDE_REDIS__URL": f"redis://127.0.0.1:{free_port()}",
        "TENSORTIDE_REDIS__PASSWORD": "theirs",
        "TENSORTIDE_NAME": name,
    }
    output = cli("demo", cwd=tmp_path, env={"MARK": name, **theirs}).stdout
    assert f"Learnt {FLIGHTS:,} flights in 365 windows" in output
    assert "JetBlue Airways" in output
    assert "2013-02-08" in output, "the blizzard is among the unusual days"
    assert "Delta Air Lines" in (tmp_path / "tensortide-demo/report.html").read_text()
    status = cli("query", "status", "--model", tmp_path / "tensortide-demo/flights.npz", "--json")
    assert json.loads(status.stdout)["settings"]["loss"] == "poisson"
    assert not processes_marked(name)


def test_runs_in_one_process_without_redis(cli, tmp_path):
    output = cli("demo", "--out", tmp_path, env={"PATH": str(tmp_path)}).stdout
    assert "runs in one process" in output
    assert f"Learnt {FLIGHTS:,} flights in 365 windows" in output


@pytest.mark.skipif(not Path("/proc").is_dir(), reason="finds processes through /proc")
def test_ctrl_c_leaves_nothing_behind(launch, tmp_path, name):
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    demo = launch("demo", "--out", tmp_path, env={"MARK": name, "TMPDIR": str(temporary)})
    wait_until(lambda: any(b"produce" in line for line in processes_marked(name)), running=[demo])
    demo.signal(signal.SIGINT)
    assert demo.wait() == 130
    assert "Traceback" not in demo.output
    assert not processes_marked(name)
    assert not list(temporary.iterdir())
