"""The navigation links that `publish` keeps in the manifest."""

import json

import pytest

import recbench
from recbench.publishing.manifest import read_manifest, validate_links
from support.record_factory import create_records, write_records


@pytest.mark.parametrize("url", ["manual/", "../a.html#b:c", "?q=a:b", "https://example.org/?a=b&c"])
def test_http_and_relative_urls_are_valid(url):
    assert validate_links({"Text": url}, "links") is None


@pytest.mark.parametrize(
    "url",
    ["", "javascript:f()", " javascript:f()", "java\tscript:f()", "data:,", "//a", "\\\\a", "/a", "https://"],
)
def test_publish_rejects_other_urls(tmp_path, url):
    with pytest.raises(recbench.InputError, match="invalid link"):
        recbench.publish(tmp_path, tmp_path, links={"Text": url})


@pytest.mark.slow
def test_links_are_kept_until_removed_and_are_validated_when_read(cli, tmp_path):
    write_records(tmp_path / "out", create_records({"a": [1]}))
    cli("publish out --to site --link Manual=manual/ --link Code=https://example.org/?a=b")
    cli("publish out --to site")
    expected = [("Manual", "manual/"), ("Code", "https://example.org/?a=b")]
    assert list(read_manifest(tmp_path / "site").links.items()) == expected
    assert "TEXT=URL" in cli("publish out --to site --link manual/", status=2).stderr
    cli("publish out --to site --link ''")
    path = tmp_path / "site" / "manifest.json"
    manifest = json.loads(path.read_text())
    assert manifest["links"] == {}
    path.write_text(json.dumps(manifest | {"links": {"Manual": "javascript:f()"}}))
    assert "invalid link" in cli("publish site --to site", status=2).stderr
