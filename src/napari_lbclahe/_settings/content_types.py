"""The content types, and what the defaults may do to each."""

from typing import NamedTuple


class ContentPolicy(NamedTuple):
    """The automatic steps that a content type allows. An explicit option overrides each."""

    clahe: bool = True
    flatten: bool = True
    hold_noise: bool = True


# In quantitative images, CLAHE would show one value in different grays.
_WINDOW_ONLY = ContentPolicy(clahe=False, flatten=False, hold_noise=False)
# Where the anatomy sets the brightness, slow variation is not illumination.
_ANATOMY = ContentPolicy(flatten=False)

CONTENT_POLICIES = {
    "general": ContentPolicy(),
    "radiograph": _ANATOMY,
    "ultrasound": _ANATOMY,
    "photograph": _ANATOMY,
    "ct": _WINDOW_ONLY,
    "pet": _WINDOW_ONLY,
    "parameter_map": _WINDOW_ONLY,
    "graphic": _WINDOW_ONLY,
}


def check_content_type(content_type: object) -> None:
    if not isinstance(content_type, str) or content_type not in ("auto", *CONTENT_POLICIES):
        names = ", ".join(map(repr, ("auto", *CONTENT_POLICIES)))
        raise ValueError(f"content_type must be one of {names}; got {content_type!r}.")
