"""The experiments of Campos et al. (2019), and the `paper` and `natural` models."""
