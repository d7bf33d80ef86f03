site_name: napari-lbclahe
theme:
  name: readthedocs
  highlightjs: false
exclude_docs: |
  images/*.py
  __pycache__/
nav:
  - Start: index.md
  - Tutorial: tutorial.md
  - Gallery: gallery.md
  - Widget: widget.md
  - Scripting: scripting.md
  - Flat-field and bleach correction: corrections.md
  - Figures, reports and DICOM: outputs.md
  - Pipelines: pipelines.md
  - API: api.md
  - Command line: command-line.md
  - Files: files.md
  - Learning from corrections: fine-tuning.md
  - Training: training.md
  - Clip limits in other tools: clip-limits.md
  - Method: method.md
  - The paper, reproduced: paper.md
  - Quality: quality.md
  - Speed: speed.md
  - Contributing: contributing.md
markdown_extensions:
  - admonition
  - tables
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
