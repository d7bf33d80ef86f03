"""Imports of optional dependencies, with errors that name the extra to install."""

from importlib import import_module
from types import ModuleType


def import_optional(module: str, *, extra: str) -> ModuleType:
    """Import an optional library, or raise ImportError with the cause and the remedy."""
    requirement = f'"napari-lbclahe[{extra}]"'
    try:
        return import_module(module)
    except Exception as error:  # An incompatible dependency can raise any type on import.
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            message = f'this needs the "{extra}" extra, for {module}: pip install {requirement}'
        else:
            message = (
                f"{module} is installed but failed to import ({type(error).__name__}: {error}); "
                f"try: pip install --upgrade {requirement}"
            )
        raise ImportError(message) from error
