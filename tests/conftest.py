# Our own plugin has the `device` and `oclgrind` fixtures. A checkout that is not installed has no entry point for it.
pytest_plugins = ["ckw_py.testing.plugin", "pytester"]
