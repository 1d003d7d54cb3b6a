name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # the migration tests run the last release's code
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: .ci/run
