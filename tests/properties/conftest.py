def pytest_terminal_summary(terminalreporter):
    # Properties of reports, unlike a counter, come back from the processes of pytest-xdist.
    reports = terminalreporter.stats.get("passed", [])
    if total := sum(value for report in reports for name, value in report.user_properties if name == "programs"):
        terminalreporter.write_line(f"{total} random programs matched the model")
