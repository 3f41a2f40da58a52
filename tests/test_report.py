from benchmarks import report


def test_the_pages_show_the_stored_results():
    stale = [path.name for path, text in report.render().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run python -m benchmarks.report"


def test_the_chart_shows_the_stored_results():
    chart = (report.ROOT / "docs" / "speed.svg").read_text(encoding="utf-8")
    for _, _, peer, ratio in report.headline():
        assert f"{ratio:.2f} of {peer}" in chart, "run python -m benchmarks.report"
