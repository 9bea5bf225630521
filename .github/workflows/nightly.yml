name: Nightly

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: Accept a slowdown, and make this build the baseline
        type: boolean
        default: false

permissions:
  contents: read

concurrency:
  group: nightly

env:
  JAXKILN_PROFILE: nightly
  # The profile's `python`. Without one, the wheels are for jaxkiln's or the nearest that JAX supports.
  WHEEL_PYTHONS: "3.12 3.13"

# The runner keeps JAXKILN_HOME between nights: the caches, and the last good night's wheels.
jobs:
  nightly:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 1200
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # Not with setup-python, which has no build for many of the systems that GPU hosts run.
      - name: Set up jaxkiln's Python, and that of the wheels
        run: |
          touch "$RUNNER_TEMP/started"
          ./kiln --version
          for version in $WHEEL_PYTHONS; do
            .venv/bin/uv python find "$version" || .venv/bin/uv python install --no-bin "$version"
          done
      - name: Re-pin, patch, build, audit, test, benchmark and compare
        timeout-minutes: 1170 # leaves time to upload the logs
        env:
          ACCEPT: ${{ inputs.accept && '--accept' || '' }}
          JAXKILN_INDEX: "" # the job `publish` does that
          JAXKILN_STORE: ${{ secrets.JAXKILN_STORE }}
          JAXKILN_REMOTE_CACHE: ${{ secrets.JAXKILN_REMOTE_CACHE }}
        run: ./kiln nightly ${ACCEPT:+"$ACCEPT"}
      - name: Summary
        if: ${{ !cancelled() && hashFiles('reports/nightly.md') != '' }}
        run: cat reports/nightly.md >> "$GITHUB_STEP_SUMMARY"
      - name: Collect the logs of a failed night
        if: ${{ failure() }}
        run: |
          logs="${JAXKILN_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/jaxkiln}/logs"
          mkdir -p reports/logs "$logs"
          find "$logs" -name '*.log' -newer "$RUNNER_TEMP/started" -exec cp -t reports/logs {} +
      - name: Upload the wheels
        uses: actions/upload-artifact@v7
        with:
          name: wheels
          path: dist/
          compression-level: 0
          if-no-files-found: error
      - name: Upload the reports, the logs and the lock
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: reports
          path: |
            reports/
            configs/${{ env.JAXKILN_PROFILE }}.lock
      - name: Evict what a month has not used
        if: ${{ !cancelled() }}
        run: ./kiln clean --older-than=30d

  publish:
    name: Test the uploaded wheels, and publish them
    needs: nightly
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Set up jaxkiln's Python, and that of the wheels
        run: |
          ./kiln --version
          for version in $WHEEL_PYTHONS; do
            .venv/bin/uv python find "$version" || .venv/bin/uv python install --no-bin "$version"
          done
      - uses: actions/download-artifact@v8
        with:
          name: wheels
          path: dist
      - name: Smoke-test the wheels
        run: ./kiln nox -s gpu_smoke
      - name: Publish, if there is an index
        env:
          # A URL with a password must be the secret: GitHub prints a variable in the log.
          JAXKILN_INDEX: ${{ secrets.JAXKILN_INDEX || vars.JAXKILN_INDEX }}
        run: |
          if [ -n "$JAXKILN_INDEX" ]; then
            ./kiln publish
          fi

  # Only this job may write. It runs on another machine, and runs nothing that was built or fetched.
  propose:
    name: Propose the new lock
    needs: publish
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v8
        with:
          name: reports
          path: ${{ runner.temp }}/night
      - name: Open or update the pull request
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          lock="configs/$JAXKILN_PROFILE.lock"
          branch="$JAXKILN_PROFILE-lock/$GITHUB_REF_NAME"
          title="Update $lock"
          cp "$RUNNER_TEMP/night/$lock" "$lock"
          git add "$lock"
          if git diff --cached --quiet; then
            exit 0
          fi
          git -c user.name='github-actions[bot]' \
            -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit --message="$title"
          git push --force origin "HEAD:refs/heads/$branch"
          body="This lock was built and tested in $GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID."
          open=$(gh pr list --head "$branch" --json number,isCrossRepository \
            --jq 'map(select(.isCrossRepository | not)) | .[0].number // empty')
          if [ -n "$open" ]; then
            gh pr edit "$open" --body "$body"
          else
            gh pr create --base "$GITHUB_REF_NAME" --head "$branch" --title "$title" --body "$body"
          fi
