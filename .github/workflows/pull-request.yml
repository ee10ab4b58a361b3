name: pull request

on:
  pull_request:

permissions:
  contents: read

concurrency:
  group: pull-request-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.11"]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: make test
      - run: make lint
        if: matrix.python == '3.11'

  systems:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    env:
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install -e ".[test]"
      - run: fuzzgrad run --time 1m
      - run: pytest -n auto -m "not framework and not gpu"

  frameworks:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        # The versions that the corpus was recorded on, so that a new release cannot fail an unrelated change.
        include:
          - python: "3.11"
            extras: "test,dask"
            packages: "torch==2.13.0 -r .ci/frameworks.txt"
            tests: not megengine and not tensorflow
          - { python: "3.11", extras: test, packages: "tensorflow-cpu==2.21.0 keras==3.16.0", tests: tensorflow }
          - { python: "3.10", extras: "test,megengine", packages: "megengine==1.13.0", tests: megengine }
    env:
      EXTRAS: ${{ matrix.extras }}
      PACKAGES: ${{ matrix.packages }}
      TESTS: ${{ matrix.tests }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: xargs python -m pip install --no-cache-dir -e ".[$EXTRAS]" <<< "$PACKAGES"
      - run: pytest -n auto -m framework -k "($TESTS) and not chromium"

  fuzz:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install .
      - name: Fuzz
        run: exec fuzzgrad run --time 2m --markdown reports/summary.md --html reports/report.html
      - name: Gather the summary and the new findings
        if: always()
        run: |
          mkdir -p reports
          git ls-files -z --others -- 'corpus/*.json' | xargs -0 -r cp --parents -t reports
          if [ -f reports/summary.md ]; then cat reports/summary.md >> "$GITHUB_STEP_SUMMARY"; fi
      - uses: actions/upload-artifact@v6
        if: failure()
        with:
          name: fuzzgrad
          path: reports
          overwrite: true
