name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3"]
    # Debian, where .ci/run can install Chromium.
    container: python:${{ matrix.python }}
    steps:
      - uses: actions/checkout@v4
      - run: bash .ci/run

  macos:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-latest, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13" # the last with llvmlite for Intel Macs
      - run: bash .ci/run

  windows:
    runs-on: windows-latest
    env:
      PY_PYTHON: "3.13"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ env.PY_PYTHON }}
      # The README's commands. Their output is redirected here, so it is cp1252.
      - run: |
          $PSNativeCommandUseErrorActionPreference = $true
          py -m venv .venv
          .venv\Scripts\pip install -q -e .
          .venv\Scripts\python examples\xor.py
          .venv\Scripts\pip install -q -e ".[dev]"
          .venv\Scripts\pytest -q -n auto
