from benchmarks import report


def test_the_pages_and_the_chart_show_the_stored_results():
    stale = [path.name for path, text in report.render().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run python -m benchmarks.report"
