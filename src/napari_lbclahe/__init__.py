"""CLAHE whose clip limit and tile grid are predicted from the image."""

import lazy_loader

__version__ = "0.3.0"

# __init__.pyi lists the public names. They load on first use, so that napari and the command line
# start without importing numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("io")  # A star import must not shadow the standard library's io.
