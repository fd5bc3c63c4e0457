"""The default solver for missing="unknown": variational Bayes on the observed cells alone."""
