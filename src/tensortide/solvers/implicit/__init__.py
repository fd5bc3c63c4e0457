"""Confidence-weighted least squares for implicit feedback, such as clicks and purchases."""
