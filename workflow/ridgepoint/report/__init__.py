"""Plots, the terminal summary, the HTML page and the figures in the docs."""
