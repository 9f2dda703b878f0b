name: Fix the tests
on: workflow_dispatch
permissions:
  contents: read
jobs:
  agent:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version: stable
      - run: npm install --global opencode-ai
      # A clone of Paddock in your repository, or OWNER/REPOSITORY@COMMIT for your fork.
      - id: agent
        uses: ./.github/actions/paddock
        with:
          run: opencode run --auto "fix the tests"
          max-duration: 20m
          flags: |
            --max-requests 200
            --deny terraform apply *
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          path: |
            ${{ steps.agent.outputs.patch }}
            ${{ steps.agent.outputs.report }}
