"""Upper bounds that the parameters of several plugins share."""

# For iteration counts: epochs, sweeps, steps and rounds.
MAX_ITERATIONS = 1_000_000
# For counts that are clamped to the size of the data, such as a batch size or a cut-off.
MAX_COUNT = 10**9
