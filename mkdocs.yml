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
  - Worked analyses: collection.md
  - Coming from other packages: coming_from.md
  - Build a model:
      - Choosing a model: models.md
      - Space and time: space_time.md
      - Exposure, limits and weights: exposure.md
      - Priors: priors.md
      - Fitting: fitting.md
      - Large data: scaling.md
  - Use a fit:
      - Checks: checks.md
      - Comparing models: comparison.md
      - Prediction: prediction.md
      - Intervals that hold: robust.md
      - Saving a fit: saving.md
  - Reference:
      - Families: families.md
      - Formulas and data: formulas.md
      - The Tweedie distribution: tweedie.md
  - How it works:
      - Methods: methods.md
      - Numerics: numerics.md
      - Shortcuts: shortcuts.md
      - Architecture and contributing: architecture.md
  - Evidence:
      - Performance: performance.md
      - Validation: validation.md
      - Agreement with other software: agreement.md
  - API reference:
      - Models and fits: api/models.md
      - Checks and comparison: api/checks.md
      - Results: api/results.md
      - Families: api/families.md
      - Priors: api/priors.md
      - Distributions: api/distributions.md
      - Data sets: api/datasets.md
      - Errors and warnings: api/errors.md
