"""Times candidates, and measures the card's roofs."""
