"""The examples of the manual's pages and of the public docstrings, against real servers."""

import doctest
import os
import pkgutil
import re
import shutil
from contextlib import chdir

import pytest

from support.manual import DOCS, Block, ExampleRunner, blocks, shows

PAGES = [page.name for page in sorted(DOCS.glob("*.md")) if any(b.mark for b in blocks(page.name))]
PUBLIC = re.findall(r"^::: (\S+)", (DOCS / "api.md").read_text(), re.MULTILINE)


@pytest.fixture
def runner(tmp_path, monkeypatch, start_redis, mock_kafka, launch):
    redis = start_redis()
    monkeypatch.chdir(tmp_path)
    for variable in [name for name in os.environ if name.startswith("TENSORTIDE_")]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("TENSORTIDE_KAFKA__BOOTSTRAP_SERVERS", mock_kafka.servers)
    monkeypatch.setenv("TENSORTIDE_REDIS__URL", redis.url)
    monkeypatch.setenv("COLUMNS", "100")
    addresses = {
        "localhost:9092": mock_kafka.servers,
        "redis://localhost:6379": redis.url,
        "redis-cli": f"redis-cli -p {redis.port}",
    }
    return ExampleRunner(launch, addresses)


@pytest.fixture(scope="module")
def tutorial_folder(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("tutorial")):
        for block in blocks("tutorial.md"):
            if block.mark and not (folder / "shop.npz").exists():
                ExampleRunner().run(block)
    return folder


@pytest.fixture
def tutorial_files(tutorial_folder, tmp_path):
    """orders.csv, shop.toml and shop.npz."""
    shutil.copytree(tutorial_folder, tmp_path, dirs_exist_ok=True)


@pytest.fixture
def served_shop(tutorial_files, runner, cli):
    """Those files, and the model in Redis."""
    cli("restore", "--config", "shop.toml", "--model", "shop.npz")


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_examples_do_what_it_shows(page, runner, request):
    """A page asks for a fixture with a line such as <!-- given: served_shop -->."""
    for fixture in re.findall(r"^<!-- given: (\w+) -->$", (DOCS / page).read_text(), re.MULTILINE):
        request.getfixturevalue(fixture)
    for block in blocks(page):
        if block.mark:
            runner.run(block)


def test_the_examples_in_docstrings_do_what_they_show(tutorial_files, runner):
    """The examples of a class's methods go on from that of the class."""
    examples = 0
    for name in PUBLIC:
        runner.names = {}
        for test in doctest.DocTestFinder().find(pkgutil.resolve_name(name)):
            runner.run(Block("run", "pycon", test.docstring))
            examples += len(test.examples)
    assert examples > 20


@pytest.mark.parametrize(
    ("shown", "printed", "same"),
    [
        ("a  1.00\n───", "a 1.01   \n─────\n", True),
        ("a ... d", "a b c d", True),
        ("a 1.00", "a 1.1", False),
        ("events 100", "events 101", False),
        ("a", "a b", False),
        ("a ... d", "a b c", False),
    ],
)
def test_output_is_compared_by_words_and_rounded_decimals(shown, printed, same):
    assert shows(shown, printed) == same


@pytest.mark.parametrize(
    "block",
    [
        Block("run", "console", "$ echo one\ntwo\n"),
        Block("run", "pycon", ">>> 1 + 1\n3\n"),
        Block("run", "sh", "false\ntrue\n"),
    ],
)
def test_a_wrong_example_fails(block):
    with pytest.raises(AssertionError):
        ExampleRunner().run(block)
