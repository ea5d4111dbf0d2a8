"""One file a suite. Each defines `run(settings)`, which yields a `harness.Row` for each case."""
