"""The parts of a `Design`: a formula's grammar, its terms, and the values of their factors."""
