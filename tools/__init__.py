"""The maintainers' tools, which the wheel leaves out. docs/architecture.md lists them."""
