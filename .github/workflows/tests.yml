name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    env:
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
          cache: pip
          cache-dependency-path: constraints.txt
      # On Linux, PyPI's torch is the CUDA build of several gigabytes.
      - if: runner.os == 'Linux'
        run: pip install -c constraints.txt torch --index-url https://download.pytorch.org/whl/cpu --no-deps
      - run: pip install -c constraints.txt -e ".[test,lint,docs]"
      - if: runner.os == 'Linux'
        run: pre-commit run --all-files
      - run: pytest -q -n auto
