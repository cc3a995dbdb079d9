import matplotlib
import pytest

import recbench


def get_statuses(site):
    return recbench.verify(site, sample=0, jobs=0).set_index("check").status.to_dict()


@pytest.mark.slow
def test_verify_skips_charts_of_another_matplotlib_version_but_requires_them(site):
    assert "charts" not in get_statuses(site)
    manifest = site / "manifest.json"
    entry = f'"matplotlib": "{matplotlib.__version__}"'
    manifest.write_text(manifest.read_text("utf-8").replace(entry, '"matplotlib": "0.1"'), "utf-8")
    chart = next(site.rglob("*.svg"))
    chart.write_text("<svg/>")
    statuses = get_statuses(site)
    assert (statuses["boards"], statuses["charts"]) == ("ok", "skipped")
    chart.unlink()
    assert get_statuses(site)[chart.relative_to(site).as_posix()] == "failed"
