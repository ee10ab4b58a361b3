# An hour of search on each back end. docs/nightly.md says how to copy this into another project.
name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      time:
        description: How long each back end runs, up to 5h
        default: 1h

permissions:
  contents: read

concurrency:
  group: nightly

env:
  # What pip installs: this checkout, or "git+URL@COMMIT" in another project.
  FUZZGRAD: .

jobs:
  fuzz:
    name: ${{ matrix.backend }}
    runs-on: ubuntu-latest
    timeout-minutes: 340
    strategy:
      fail-fast: false
      matrix:
        # The frameworks are not pinned, so that each night tests their latest releases.
        include:
          - { backend: numpy, python: "3.11", packages: numpy }
          - { backend: autograd, python: "3.11", packages: autograd }
          - { backend: jax, python: "3.11", packages: jax }
          - { backend: megengine, python: "3.10", packages: "megengine numpy<2 opencv-python-headless" }
          - { backend: mlx, python: "3.11", packages: "mlx[cpu]" }
          - { backend: mygrad, python: "3.11", packages: mygrad }
          - { backend: paddle, python: "3.11", packages: paddlepaddle }
          - { backend: tensorflow, python: "3.11", packages: tensorflow }
          - { backend: tinygrad, python: "3.11", packages: tinygrad }
          - { backend: torch, python: "3.11", packages: torch }
          - { backend: tvm, python: "3.11", packages: apache-tvm }
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Install
        env:
          PACKAGES: ${{ matrix.packages }}
        run: xargs python -m pip install --no-cache-dir "$FUZZGRAD" <<< "$PACKAGES"
      # A cache cannot be overwritten, so each night saves its own and the next restores the latest.
      - name: Restore coverage
        uses: actions/cache/restore@v5
        with:
          path: corpus/.coverage
          key: coverage-${{ matrix.backend }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: coverage-${{ matrix.backend }}-
      - name: Fuzz
        env:
          BACKEND: ${{ matrix.backend }}
          TIME: ${{ inputs.time || '1h' }}
        # With exec, the signal of a cancelled job reaches fuzzgrad, which then writes its reports.
        run: >-
          exec fuzzgrad run --profile nightly --backend "$BACKEND" --time "$TIME"
          --json reports/summary.json --junit reports/junit.xml
          --markdown reports/summary.md --html reports/report.html
      - name: Gather the summary and the new findings
        if: always()
        run: |
          mkdir -p reports
          git ls-files -z --others -- 'corpus/*.json' | xargs -0 -r cp --parents -t reports
          if [ -f reports/summary.md ]; then cat reports/summary.md >> "$GITHUB_STEP_SUMMARY"; fi
      - name: Save coverage
        if: always() && hashFiles('corpus/.coverage/*') != ''
        uses: actions/cache/save@v5
        with:
          path: corpus/.coverage
          key: coverage-${{ matrix.backend }}-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Upload the reports and the new findings
        if: always()
        uses: actions/upload-artifact@v6
        with:
          name: fuzzgrad-${{ matrix.backend }}
          path: reports
          overwrite: true
