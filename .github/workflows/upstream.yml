name: Upstream

on:
  schedule:
    - cron: "43 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  upstream:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Clone JAX
        run: git clone --bare https://github.com/jax-ml/jax.git "$RUNNER_TEMP/jax.git"
      - name: Check each release and main
        run: ./kiln nox -s upstream -- --source="$RUNNER_TEMP/jax.git"
