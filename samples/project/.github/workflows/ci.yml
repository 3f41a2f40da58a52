# Tests the kernels with no GPU. Set the repository variable CKW_PY_GIT_URL to where you get ckw_py from.
name: CI

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: sudo apt-get update && sudo apt-get install -y --no-install-recommends oclgrind
      - run: pip install pytest "ckw_py @ git+${{ vars.CKW_PY_GIT_URL }}"
      - run: pytest --ckw-device=cpu --ckw-device=oclgrind
