"""``python -m napari_lbclahe`` is the ``lbclahe`` command."""

from ._cli import main

if __name__ == "__main__":
    main()
