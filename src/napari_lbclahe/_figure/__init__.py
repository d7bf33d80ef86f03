"""Figures for papers, and the display planes that a batch report shares with them."""
