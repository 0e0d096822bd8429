"""From a specification to machine code that NUTS can sample. docs/architecture.md has the map."""
