"""`tensortide demo`: a year of New York flights through the whole pipeline."""
