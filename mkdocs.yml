site_name: jaxbounds
theme:
  name: readthedocs
nav:
  - index.md
  - compare.md
  - pitfalls.md
  - training.md
  - sweeps.md
  - commands.md
  - plots.md
  - devices.md
  - Mathematics:
      - mathematics.md
      - solver.md
      - covering.md
      - kernels-and-finite-classes.md
      - certificates.md
      - sources.md
  - benchmarks.md
  - development.md
  - reference.md
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            separate_signature: true
            docstring_options:
              warn_missing_types: false
