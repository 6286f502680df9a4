# A tag such as v0.1.0 makes a draft release. Started by hand, this only builds and tests.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check that the tag is the version in Cargo.toml
        if: github.ref_type == 'tag'
        run: grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Install the tools
        run: |
          sudo apt-get update
          sudo apt-get install --yes musl-tools python3-venv
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
          # The tests need user namespaces, which Ubuntu refuses by default.
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Build
        env:
          # Where the job that `nexus init` writes will find this release.
          NEXUS_RELEASE: ${{ github.ref_type == 'tag' && format('{0}/{1}/releases/download/{2}', github.server_url, github.repository, github.ref_name) || '' }}
        run: .ci/release
      - name: Test the wheel and the binary
        run: |
          python3 -m venv target/venv
          grep -E '^(pytest|uv)==' tests/harnesses/requirements.txt | xargs target/venv/bin/pip install
          NEXUS_TEST_BUILDS=1 NEXUS_TEST_BINARY=$(echo dist/nexus-*-musl) target/venv/bin/pytest tests/harnesses/test_release.py
      - name: Run the binary in Alpine
        run: |
          docker run --rm --interactive --network none --workdir /work --volume "$PWD:/work:ro" alpine:3 \
            "dist/nexus-$(uname -m)-unknown-linux-musl" eval --inspect-mode < docs/examples/request.json
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: built
      - name: Check and join the builds
        run: |
          mkdir dist
          for build in built/*; do
            (cd "$build" && sha256sum --check SHA256SUMS && rm SHA256SUMS)
            cp "$build"/* dist/
          done
          cd dist
          sha256sum -- * > ../SHA256SUMS
          mv ../SHA256SUMS .
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --draft --verify-tag --generate-notes
