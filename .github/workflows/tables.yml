name: Tables

on:
  schedule:
    - cron: "29 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: tables

jobs:
  update:
    name: Look for new releases
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    outputs:
      changed: ${{ steps.update.outputs.changed }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Update configs/data/
        id: update
        run: |
          mkdir -p configs/data "$RUNNER_TEMP/found"
          ./kiln tables.update > "$RUNNER_TEMP/found/report.txt"
          sed 's/^/    /' "$RUNNER_TEMP/found/report.txt" | tee "$GITHUB_STEP_SUMMARY"
          if grep --quiet '^warning' "$RUNNER_TEMP/found/report.txt"; then
            echo "::warning::A source could not be read. The summary names it."
          fi
          # A new date alone is not worth a pull request.
          if [ -n "$(git status --porcelain -uall -- configs/data ':!configs/data/updated.toml')" ]; then
            cp configs/data/*.toml "$RUNNER_TEMP/found"
            echo "changed=true" >> "$GITHUB_OUTPUT"
          fi
      - uses: actions/upload-artifact@v7
        if: ${{ steps.update.outputs.changed }}
        with:
          name: tables
          path: ${{ runner.temp }}/found

  # Only this job may write, and it runs nothing that was installed or fetched.
  propose:
    name: Propose the new rows
    needs: update
    if: ${{ needs.update.outputs.changed }}
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v8
        with:
          name: tables
          path: ${{ runner.temp }}/found
      - name: Open or update the pull request
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          branch="tables/$GITHUB_REF_NAME"
          title="Add new releases to configs/data/"
          mkdir -p configs/data
          cp "$RUNNER_TEMP"/found/*.toml configs/data
          git add configs/data
          git -c user.name='github-actions[bot]' \
            -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit --message="$title"
          git push --force origin "HEAD:refs/heads/$branch"
          body=$(sed 's/^/    /' "$RUNNER_TEMP/found/report.txt")
          open=$(gh pr list --head "$branch" --json number,isCrossRepository \
            --jq 'map(select(.isCrossRepository | not)) | .[0].number // empty')
          if [ -n "$open" ]; then
            gh pr edit "$open" --body "$body"
          else
            gh pr create --base "$GITHUB_REF_NAME" --head "$branch" --title "$title" --body "$body"
          fi
