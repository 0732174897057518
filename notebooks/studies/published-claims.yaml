# Published figures beside the hardware's limits. It needs no GPU and no network.
notebook: published_claims
runs: []      # run directories to set beside them
claims: null  # a CSV of your own claims; see docs/published.md
