"""GPstruct: a conditional random field with GP potentials, and its likelihoods."""
