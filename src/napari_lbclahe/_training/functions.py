"""A picklable reference to a function in a user's Python file."""

import runpy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class FileFunction:
    """Calls the function `name` in the file at `path`.

    `modified` is the file's modification time in nanoseconds, so an edit invalidates caches.
    """

    path: Path
    name: str
    modified: int

    @classmethod
    def from_spec(cls, text: str) -> FileFunction:
        """Parse ``FILE.py:FUNCTION``, and check that the function exists."""
        file, _, name = text.rpartition(":")
        path = Path(file).absolute()
        if not path.is_file():
            raise ValueError(f"Expected FILE.py:FUNCTION, with a file that exists; got {text!r}.")
        function = cls(path, name, path.stat().st_mtime_ns)
        _load_function(function)
        return function

    def __call__(self, *arguments: Any) -> Any:
        return _load_function(self)(*arguments)


@cache
def _load_function(reference: FileFunction) -> Callable[..., Any]:
    function = runpy.run_path(str(reference.path)).get(reference.name)
    if not callable(function):
        raise ValueError(f"{reference.path} has no function named {reference.name!r}.")
    return function
