"""Estimation: from pixels to statistics, such as outlier bounds, noise and illumination."""
