# Builds the wheels and bare binaries of a release, and runs the quick tests on macOS.
# For a tag, it attaches the files to a draft release.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install the tools
        run: |
          sudo apt-get update
          sudo apt-get install --yes gcc-aarch64-linux-gnu libc6-dev-arm64-cross
          pip install --constraint tests/requirements.txt maturin
      - run: scripts/dist
      - name: Run a sweep with the wheel
        run: |
          pip install --no-index --find-links dist labq
          labq -C examples/spirals run -r 1
      - uses: actions/upload-artifact@v5
        with:
          name: linux
          path: dist/

  macos:
    needs: linux
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v6
        with:
          name: linux
          path: linux/
      - name: Install the tools
        run: |
          rustup target add x86_64-apple-darwin
          pip install --constraint tests/requirements.txt maturin
      - run: scripts/dist --platform macos-aarch64 --platform macos-x86_64 --carry linux/labq-linux-*
      - name: Run a sweep with the wheel
        run: |
          pip install --no-index --find-links dist labq
          labq -C examples/spirals run -r 1
      - uses: actions/upload-artifact@v5
        with:
          name: macos
          path: dist/

  test-on-macos:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: scripts/test --quick

  draft:
    if: github.ref_type == 'tag'
    needs: [linux, macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          path: dist/
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
