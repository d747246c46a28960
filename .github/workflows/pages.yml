name: Playground

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: python playground/build.py build/playground
      - run: pip install -e . hypothesis playwright pytest
      - run: playwright install --with-deps chromium
      - run: pytest -q tests/playground
        env:
          PLAYGROUND: build/playground
      - uses: actions/upload-pages-artifact@v3
        with:
          path: build/playground

  # In the repository's settings, the source of Pages must be "GitHub Actions".
  publish:
    if: github.ref == 'refs/heads/main' && github.event_name != 'pull_request'
    needs: build
    runs-on: ubuntu-latest
    concurrency: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v4
