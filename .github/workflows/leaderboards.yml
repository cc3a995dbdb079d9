name: Leaderboards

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
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Install
        run: |
          pip install -c constraints.txt torch --index-url https://download.pytorch.org/whl/cpu --no-deps
          pip install -c constraints.txt ".[docs]"
      # A trial whose data or plugin is not available here is reported as not checked, and so is one that
      # exceeds the timeout.
      - name: Verify the records and a sample of the trials
        run: recbench verify leaderboards --sample 10 --timeout 600
      - if: github.event_name == 'pull_request'
        uses: actions/checkout@v7
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
          sparse-checkout: leaderboards
          persist-credentials: false
      - name: Verify the new trials
        if: github.event_name == 'pull_request'
        run: recbench verify leaderboards --since base/leaderboards --sample 30 --timeout 600
      - name: Build the site
        run: recbench publish leaderboards --to "$RUNNER_TEMP/site" --link Manual=manual/index.html
      - name: Build the manual
        run: sphinx-build -W -q -d "$RUNNER_TEMP/doctrees" docs "$RUNNER_TEMP/site/manual"
      - uses: actions/upload-pages-artifact@v5
        with:
          path: ${{ runner.temp }}/site

  deploy:
    if: github.ref == 'refs/heads/main' && github.event_name != 'pull_request'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    concurrency:
      group: pages
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5
