site_name: tensortide
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false  # It would be loaded from another site.

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Start:
      - Overview: index.md
      - Concepts: concepts.md
      - Tutorial: tutorial.md
  - Put data in:
      - Files: files.md
      - Events: events.md
      - Mapping your records: mapping.md
      - Recipes: recipes.md
      - Arrays: library.md
      - Choosing a rank and a loss: evaluate.md
  - Get answers:
      - Queries: queries.md
      - Serving over HTTP: serve.md
      - Rankings: rankings.md
      - Forecasts: forecasts.md
      - Anomalies: anomalies.md
      - The report: report.md
  - Run the services:
      - Deployment: deployment.md
      - Guarantees: guarantees.md
      - Erasing ids and changing the rank: erasing.md
      - Metrics: metrics.md
      - Runbook: runbook.md
      - GPU: gpu.md
  - Reference:
      - Configuration: configuration.md
      - Limits: limits.md
      - Python API: api.md
      - Storage: storage.md
  - How it works:
      - Solvers: solvers.md
      - Completion: completion.md
      - OnlineGCP: online-gcp.md
      - Architecture: architecture.md
      - Benchmarks: benchmarks.md
