# For .github/workflows/ in a repository of kernels. It needs no GPU.
# Set the repository variable QUANTCHECK_REPOSITORY to the owner/name that you take QuantCheck from, and name your adapter below.
name: Kernels

on: [push, pull_request]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.QUANTCHECK_REPOSITORY }}
          path: quantcheck
      - name: Build QuantCheck, and check
        run: >-
          quantcheck/ci/quickstart "$PWD/kernels/adapter.cu" --device sim --shard ${{ matrix.shard }}/2 --time-budget 900
          --junit "$PWD/report/junit.xml" --html "$PWD/report/report.html" --failures "$PWD/report/failures"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: quantcheck-${{ matrix.shard }}
          path: report
