name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: "**/pyproject.toml"
      # PyPI's torch for Linux brings gigabytes of CUDA libraries, and the runner has no GPU.
      - name: Install torch for the CPU
        run: |
          python -m venv .venv
          .venv/bin/python -m pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu
      - run: make test
