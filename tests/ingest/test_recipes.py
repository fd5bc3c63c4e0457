"""Each recipe in the manual gives the events that it shows, from a file and from Kafka."""

import re
import tomllib

import pytest

from support.manual import DOCS
from tensortide.config.root import parse_config
from tensortide.ingest.events.decoder import Decoder
from tensortide.ingest.files.messages import as_messages
from tensortide.ingest.files.options import FileOptions
from tensortide.ingest.files.reading import EventFile

RECIPES = (DOCS / "recipes.md").read_text().split("\n## ")[1:]


def table(config, events):
    label = config.events.calendar().label
    ids = map(", ".join, zip(*(mode.tolist() for mode in events.ids), strict=True))
    rows = zip(ids, events.starts.tolist(), events.values, strict=True)
    return [f"| {names} | {label(start)} | {value:g} |" for names, start, value in rows]


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.partition("\n")[0])
def test_recipe(recipe, tmp_path):
    samples = dict(re.findall(r"```(\w+)\n(.*?)```", recipe, re.DOTALL))
    config = parse_config({"name": "recipe", **tomllib.loads(samples.pop("toml"))})
    shown = re.findall(r"^\|.*", recipe, re.MULTILINE)[2:]

    events, rejects, _ = Decoder(config).decode(samples["json"].encode().splitlines())
    assert (table(config, events), rejects) == (shown, [])
    for language, text in samples.items():
        (path := tmp_path / language).write_text(text)
        options = FileOptions(columns=("message",) if language == "log" else None)
        found = EventFile(path, options).read(config)
        assert (table(config, found.events.whole()), found.skipped) == (shown, [])
        for arrow in (False, True):
            ((payloads, count),) = as_messages(config, found, arrow)
            assert table(config, Decoder(config).decode(payloads).events) == shown
            assert count == len(shown)
