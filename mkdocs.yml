site_name: pyrobic
site_description: Bayesian biclustering in Python
theme:
  name: material
  font: false
nav:
  - Getting started: index.md
  - Families and options: choosing.md
  - Groups and markers: groups.md
  - Mixed columns and several tables: tables.md
  - The model: model.md
  - The search: search.md
  - CAVI and stochastic VI: methods.md
  - Diagnostics: diagnostics.md
  - Ensembles: ensembles.md
  - Prediction: prediction.md
  - Pictures, tables and saved fits: results.md
  - Files: files.md
  - The command line: cli.md
  - Other tools: ecosystem.md
  - Extending: extending.md
  - Speed and scale: scale.md
  - Notebooks: notebooks.md
  - API reference: api.md
  - Architecture: architecture.md
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            filters: ["!^_"]
            members_order: source
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
