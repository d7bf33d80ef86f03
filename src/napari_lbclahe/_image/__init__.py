"""How an image is represented: array types, dtypes, axes, masks, pyramid levels and units."""
