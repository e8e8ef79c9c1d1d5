"""Turns config files and shape files into a validated config."""
