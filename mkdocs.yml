site_name: zeromass
site_description: Bayesian models for data with many exact zeros
site_dir: output/site
use_directory_urls: false  # So that the pages also open as local files.
exclude_docs: |
  *.py
watch: [README.md, models, notebooks, priors, zeromass]
hooks: [docs/site/hooks.py]

theme:
  name: readthedocs
  highlightjs: false  # It would load from another host. Pygments colours the code at build time.
  navigation_depth: 2
extra_css: [site/style.css, site/code.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - autorefs
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: [docs/site/docstrings.py]
            filters: public
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Models:
      - Choosing a model: models.md
      - Formulas and data: formulas.md
      - Space and time: space_time.md
      - Priors: priors.md
      - Exposure and recording: exposure.md
      - Fitting: fitting.md
      - Intervals that hold: robust.md
      - Large data: scaling.md
  - Using a fit:
      - Checks: checks.md
      - Comparing models: comparison.md
      - Prediction: prediction.md
      - Saving a fit: saving.md
  - Guides:
      - Getting started: repository/notebooks/getting_started.ipynb.md
      - Worked examples: collection.md
      - Coming from brms, glmmTMB and Bambi: coming_from.md
      - The Tweedie distribution: tweedie.md
  - Methods:
      - Numerics: numerics.md
      - Shortcuts: shortcuts.md
      - Performance: performance.md
      - Validation: validation.md
      - Architecture and contributing: architecture.md
  - API reference:
      - Models and fits: api/models.md
      - Checks and comparison: api/checks.md
      - Results: api/results.md
      - Families: api/families.md
      - Priors: api/priors.md
      - Distributions: api/distributions.md
      - Data sets: api/datasets.md
      - Errors and warnings: api/errors.md
