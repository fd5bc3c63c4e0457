"""The manual as a whole: it builds, its links hold, and it describes every setting."""

import re
import subprocess
import sys

import pytest

from support.manual import DOCS, ROOT
from tensortide.config.anomalies import AnomaliesConfig
from tensortide.config.connections import RedisConfig
from tensortide.config.events import EventsConfig
from tensortide.config.pipeline import PipelineConfig
from tensortide.config.root import Config, RegistryConfig
from tensortide.core.settings import GcpSettings, Settings

TABLES = {
    "events": EventsConfig,
    "model": Settings,
    "model.gcp": GcpSettings,
    "pipeline": PipelineConfig,
    "anomalies": AnomaliesConfig,
    "redis": RedisConfig,
    "schema_registry": RegistryConfig,
}


def test_the_site_builds_with_no_broken_link_and_no_page_left_out(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert 'id="tensortide.StreamingCP.partial_fit"' in (tmp_path / "api.html").read_text()

    for page, anchor in re.findall(
        r"\(docs/([\w-]+)\.md#?(.*?)\)", (ROOT / "README.md").read_text()
    ):
        assert not anchor or f'id="{anchor}"' in (tmp_path / f"{page}.html").read_text()
        assert (DOCS / f"{page}.md").exists()


def sections():
    page = (DOCS / "configuration.md").read_text()
    return dict(re.findall(r"^## \[(\S+)\]\n(.*?)(?=^## |\Z)", page, re.MULTILINE | re.DOTALL))


def test_every_table_of_a_configuration_has_a_section():
    assert set(sections()) == {*Config.__struct_fields__, "model.gcp"} - {"name"}
    assert set(sections()) == {*TABLES, "kafka"}


@pytest.mark.parametrize("table", TABLES)
def test_every_key_is_described_once(table):
    first_cells = re.findall(r"^\| (`.*?) \|", sections()[table].split("\n### ")[0], re.MULTILINE)
    keys = set(TABLES[table].__struct_fields__)
    if table == "model":
        keys -= {"missing", "gcp"}  # Described under [events] and [model.gcp].
    assert sorted(re.findall(r"`(\w+)`", " ".join(first_cells))) == sorted(keys)
