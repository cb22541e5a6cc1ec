"""The linear algebra of a Gaussian prior times Gaussian sites, which the methods share."""
