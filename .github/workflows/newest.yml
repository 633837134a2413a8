# The hooks depend on the SDKs and frameworks, whose versions have no upper bound here.
name: Newest SDKs and frameworks

on:
  schedule:
    - cron: "17 5 * * 1,4"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: mamba-org/setup-micromamba@v2
      # A new environment has no lock file, so it gets the newest release of everything.
      - run: scripts/test
      - run: scripts/test-hosts
        if: ${{ !cancelled() }}
      - name: List the versions that were tested
        run: .venv/bin/uv pip list --python .venv
        if: ${{ !cancelled() }}
