import resource

from support.shop import learn, shop_config, shop_rows
from tensortide.store.model_file import save_model


def test_a_report_that_does_not_fit_on_the_disk_leaves_the_old_one(cli, tmp_path):
    model, report = tmp_path / "shop.npz", tmp_path / "report.html"
    save_model(learn(shop_config(), shop_rows(range(3))), model)
    report.write_text("last week's")

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    result = cli("report", "--model", model, "--out", report, check=False, preexec_fn=small_disk)
    assert f"cannot write {report}: File too large" in result.stderr
    assert report.read_text() == "last week's"
    assert sorted(tmp_path.iterdir()) == [report, model]
