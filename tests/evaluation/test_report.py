"""The HTML report, as rendered by a browser."""

import html
import os
import shutil
import subprocess

import pytest

MARKUP = '<img src=x onerror="document.title=1"><b>&amp; $x$'


def render_in_chromium(page_path, profile_directory):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    command = [chromium, *flags.split(), f"--user-data-dir={profile_directory}", page_path.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout


@pytest.mark.parametrize("command", ["evaluate", "train"])
def test_report_renders_in_chromium_with_escaped_markup(cli, films, tmp_path, command):
    films[0].to_parquet(tmp_path / "ratings")
    films[1].assign(title=MARKUP + films[1]["title"]).to_parquet(tmp_path / "items")
    inputs = ["--ratings", tmp_path / "ratings", "--items", tmp_path / "items", "--model", "factorized-similarity"]
    status, output = cli(command, *inputs, "--set", "steps=5", "--out", tmp_path / "output")
    assert status == 0, output
    assert ("nDCG" in output) == (command == "evaluate")
    assert cli("report", tmp_path / "output", "--out", tmp_path / "page")[0] == 0
    assert "http" not in (tmp_path / "page/report.html").read_text().replace("http-equiv", "")

    dom = render_in_chromium(tmp_path / "page/report.html", tmp_path / "profile")
    assert html.escape(MARKUP, quote=False) + "The " in dom
    assert "<b>" not in dom
    assert "· recsys-spark</title>" in dom
    assert dom.count("is recommended") == 3
    assert "Stereotype 0" in dom
    assert "Loss curves" in dom
    assert ('id="comparison"' in dom) == (command == "evaluate")
