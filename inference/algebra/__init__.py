"""The linear algebra of a Gaussian prior times Gaussian sites, which EP and Laplace share."""
