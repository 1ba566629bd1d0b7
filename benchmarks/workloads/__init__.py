"""Each module has `run(quick)`, which checks that the answers agree and yields rows."""
