name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule: # Nothing is pinned, so each run tests the newest releases of Dask and the rest.
    - cron: "17 4 * * 1"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the packaging check installs from this clone by its git URL
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.11
            3.13
      - uses: mamba-org/setup-micromamba@v2
      - run: bash .ci/run

  # The Makefile and .ci/run are written for a POSIX shell, so this job calls pytest itself.
  other-systems:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    env:
      PYTHONUTF8: "1" # the tests write their text files in the default encoding
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install uv
      - run: python -m uv pip install --system --editable ".[test]"
      - run: python -m pytest tests -n 2
