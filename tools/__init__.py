"""The maintainers' tools, which the wheel leaves out. CONTRIBUTING.md lists them."""
