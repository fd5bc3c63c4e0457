"""DTD: streaming least squares in which every mode may grow. It is solver "dtd"."""
