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
