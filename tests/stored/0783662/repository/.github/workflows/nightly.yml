name: Nightly

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: Count the night as good even if it is slower
        type: boolean
        default: false

permissions:
  contents: read

concurrency:
  group: nightly

# The runner keeps JAXKILN_HOME between nights: the caches, and the last good night's wheels.
jobs:
  nightly:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 1200
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Re-pin, patch, build, audit, test, benchmark and compare
        env:
          ACCEPT: ${{ inputs.accept && '--accept' || '' }}
          JAXKILN_INDEX: ${{ vars.JAXKILN_INDEX }}
          JAXKILN_STORE: ${{ secrets.JAXKILN_STORE }}
          JAXKILN_REMOTE_CACHE: ${{ secrets.JAXKILN_REMOTE_CACHE }}
        run: ./kiln nightly --profile=nightly ${ACCEPT:+"$ACCEPT"}
      - name: Summary
        if: ${{ !cancelled() && hashFiles('reports/nightly.md') != '' }}
        run: cat reports/nightly.md >> "$GITHUB_STEP_SUMMARY"
      - name: Upload the wheels
        uses: actions/upload-artifact@v4
        with:
          name: wheels
          path: dist/
          compression-level: 0
          if-no-files-found: error
      - name: Upload the reports and the lock
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: reports
          path: |
            reports/
            configs/nightly.lock
      - name: Evict what a month has not used
        if: ${{ !cancelled() }}
        run: ./kiln clean --older-than=30d

  uploaded:
    name: The uploaded wheels work
    needs: nightly
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          name: wheels
          path: dist
      - run: ./kiln nox -s gpu_smoke
