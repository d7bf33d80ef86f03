"""Options and settings as plain data, and their stored form."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from . import methods_text as methods_text
    from . import serialization as serialization

# The methods of `Settings` delegate to these modules, which import the schema. They load on first
# use, so that the command's help can import `content_types` without NumPy.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["methods_text", "serialization"])
