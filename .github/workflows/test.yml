name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.os }}, ${{ matrix.qt }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        qt: [pyqt6, pyside6]
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v6
        with:
          activate-environment: true
      - name: Provide a display with OpenGL
        uses: pyvista/setup-headless-display-action@v4
        with:
          qt: true
      - name: Install OpenMP, which XGBoost needs
        if: runner.os == 'macOS'
        run: brew install libomp
      - run: uv pip install --group gatan -e ".[cluster,medical,microscopy,study,test,zarr]" "napari[${{ matrix.qt }}]"
      - run: pytest

  check:
    name: Style, types, manual and package
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v6
        with:
          activate-environment: true
      - name: Provide Qt's libraries
        uses: pyvista/setup-headless-display-action@v4
        with:
          qt: true
      - run: uv pip install -c constraints.txt -e ".[dev]"
      - run: ruff check
      - run: ruff format --check
      - run: mypy
      - run: mkdocs build --strict
      - run: .ci/check-package
