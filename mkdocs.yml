# `make docs` builds build/site. Paths in `nav` are from the repository's root; see docs/layout.py.
site_name: gesr-jax
site_dir: build/site
use_directory_urls: false  # so that the site can be read from a folder, with no server
strict: true
validation:
  anchors: warn
  unrecognized_links: warn
hooks: [docs/layout.py]
exclude_docs: layout.py

theme:
  name: readthedocs
  navigation_depth: 3
extra_css: [docs/site.css]

markdown_extensions:
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            inherited_members: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: README.md
  - Getting started:
      - docs/installing.md
      - docs/tutorial.md
      - docs/from-pysr.md
  - Worked examples:
      - docs/examples/calibration.md
      - docs/examples/enzymes.md
      - docs/examples/peaks.md
      - docs/examples/season.md
      - docs/examples/yes-no.md
      - docs/examples/growth.md
  - Guide:
      - docs/search.md
      - docs/results.md
      - docs/noise.md
      - docs/fitting.md
      - docs/categories.md
      - docs/knowledge.md
      - docs/dynamics.md
      - docs/command-line.md
      - docs/exports.md
      - docs/saving.md
      - docs/scikit-learn.md
      - docs/metrics.md
  - API reference:
      - docs/reference/functions.md
      - docs/reference/results.md
      - docs/reference/options.md
      - docs/reference/components.md
  - Inside:
      - docs/architecture.md
      - docs/editors.md
      - docs/training.md
      - docs/optimisers.md
      - docs/kernels.md
      - docs/hardware.md
      - docs/profiling.md
  - Measurements:
      - docs/benchmarks.md
      - search/README.md
      - Example files: examples/README.md
