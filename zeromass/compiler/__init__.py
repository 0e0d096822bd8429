"""From a specification to machine code for its log posterior."""
