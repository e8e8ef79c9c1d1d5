"""What an operation, a variant, a launch, a buffer and a card are, and how they are declared."""
