# Grades the committed recordings, so it needs no model and no key.
name: evals

on:
  push:
  pull_request:

permissions:
  contents: read

env:
  # The address of the folder that holds a release's files.
  NEXUS_RELEASE: @RELEASE@
  SUITE: @SUITE@

jobs:
  evals:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install nexus
        run: |
          : "${NEXUS_RELEASE:?set this variable of the repository to the address of a release of nexus}"
          cd "$RUNNER_TEMP"
          file="nexus-$(uname -m)-unknown-linux-musl"
          curl --fail --silent --show-error --location --remote-name-all "$NEXUS_RELEASE/$file" "$NEXUS_RELEASE/SHA256SUMS"
          sha256sum --check --ignore-missing SHA256SUMS
          install "$file" nexus
      - name: Grade
        run: |
          "$RUNNER_TEMP/nexus" eval run --cases-dir "$SUITE" --report-dir "$RUNNER_TEMP/reports"
      - name: Summarise
        if: ${{ !cancelled() }}
        run: cat "$RUNNER_TEMP"/reports/*/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: reports
          path: ${{ runner.temp }}/reports
