site_name: gmm_em
site_description: Gaussian mixtures fitted by EM
theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from another site.
use_directory_urls: false  # So that the built pages open straight from the disk.
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
watch: [README.md, gmm_em]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            inherited_members: true
            filters: ["!^_"]
            members_order: source
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            show_source: false
            separate_signature: true
            merge_init_into_class: true

nav:
  - Home: index.md
  - Start:
      - Switching: switching.md
      - Tutorial: tutorial.md
      - A worked analysis: penguins.md
  - Guide:
      - Defaults: defaults.md
      - Choosing a model: selection.md
      - Variational Bayes: variational.md
      - Real tables: tables.md
      - Priors, noise and fixed values: priors.md
      - Summaries and uncertainty: inference.md
      - Pipelines: pipelines.md
      - Large data: large-data.md
      - GPUs: gpu.md
      - Saving: saving.md
  - Reference:
      - What is refused: limits.md
      - API: api.md
      - Performance: performance.md
      - Architecture: architecture.md
      - Changelog: changelog.md
