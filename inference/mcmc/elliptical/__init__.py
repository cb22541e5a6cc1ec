"""Elliptical slice sampling (Murray, Adams and MacKay, 2010), as a NumPyro kernel."""
