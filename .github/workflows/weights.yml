name: published weights

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - name: Install torch for the CPU
        run: |
          python -m venv .venv
          .venv/bin/python -m pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu
      - run: make setup
      - run: .venv/bin/zoo weights check --json > findings.json
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: findings
          path: findings.json
