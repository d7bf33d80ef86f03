"""Rendering: from settings to output pixels. Start with `pipeline`."""
