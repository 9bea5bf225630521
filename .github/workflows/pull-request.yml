name: Pull request

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, windows-2025, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Lint and test
        if: runner.os == 'Linux'
        # The tests of `install` make a chroot, which takes root.
        run: sudo --preserve-env env "PATH=$PATH" .ci/run
      # The suite's Bazel and compilers are for Linux. What follows needs neither.
      - name: Test processes, locks and files
        if: runner.os != 'Linux'
        run: python kiln nox -s quick_tests -- tests/ports/test_portable.py
      - name: Check the host and plan a build
        if: runner.os != 'Linux'
        run: |
          python kiln doctor --profile=quick
          python kiln build --profile=cpu --dry-run
      - name: Build the quick set and smoke-test it
        if: runner.os != 'Linux'
        run: |
          python kiln build --profile=quick
          python kiln nox -s cpu_smoke
