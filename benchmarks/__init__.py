"""Speed, memory and tightness, measured beside the peers. Run `make bench`."""
