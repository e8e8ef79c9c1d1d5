"""Jobs, their content keys, their paths under `results/` and their provenance."""
