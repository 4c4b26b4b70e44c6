"""The arithmetic of the array-API pass, with a module for each kind of covariance."""
