"""Models: from statistics to settings, with features, forests and the model file format."""
