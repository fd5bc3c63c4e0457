from pathlib import Path

from tensortide_services.runtime.metrics import documentation


def test_the_page_lists_the_metrics_as_they_are():
    page = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text()
    assert page.endswith(documentation())
