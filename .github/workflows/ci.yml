name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        # cvxpy, which the suite needs, cannot yet be installed from wheels on 3.15. wheels.yml tests that version.
        python: ["3.11", "3.14"]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run
        env:
          MCFAST_BUILD_ISAS: baseline,avx2,avx512
      - run: make test-slow docs
      - if: matrix.python == '3.14'
        uses: actions/upload-artifact@v7
        with:
          name: manual
          path: build/docs

  memory:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        target: [test-bounds, test-sanitizers]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - run: make ${{ matrix.target }}
