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
