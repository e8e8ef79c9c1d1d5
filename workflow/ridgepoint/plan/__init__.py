"""Turns a validated config into the jobs of a run."""
