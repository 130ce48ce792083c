name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        node: [20, 22, 24]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: ${{ matrix.node }}
      # It fetches the compiler that the prebuilt addon is made with.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      # Some tests enter a user namespace, where root can't pass through another user's home.
      - run: chmod o+x "$HOME"
      # Root, for loop devices and FUSE.
      - run: sudo env "PATH=$PATH" CI=true LINT_SKIP=clang-format,clang-tidy .ci/run

  # Each version of the clang tools formats and warns differently. Debian 12 has the project's.
  native-lint:
    runs-on: ubuntu-24.04
    container: node:22-bookworm
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update && apt-get install -y --no-install-recommends cmake clang-format clang-tidy
      - run: npm run lint -- clang-format clang-tidy
