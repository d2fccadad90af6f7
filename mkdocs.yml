site_name: gainsmith
site_description: Optimal feedback controllers from any start, checked before they are returned
use_directory_urls: false  # So that the built pages also open straight from disk.
strict: true
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: readthedocs
  highlightjs: false  # It would load from a CDN. Pygments colours the code instead.
  navigation_depth: 2
extra_css: [style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: "#"
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [dataclasses, docs/docstrings.py]  # Ours needs the first one's signatures.
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            show_labels: false
            line_length: 90
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            inherited_members: true
            # The last names are for the package's own use.
            filters: ["!^_", "^__call__$", "!^(columns|fill|separable|spaces|stacked)$"]

nav:
  - Home: index.md
  - Start:
      - Install: install.md
      - Tutorial: tutorial.md
      - Choosing a method: choosing.md
      - Conventions: conventions.md
      - From MATLAB or python-control: migrating.md
  - Design from a model:
      - Full state: full-state.md
      - Output feedback and other structures: structures.md
      - PID: pid.md
      - Delays and sampling: delay-and-sampling.md
      - One controller for many plants: ensembles.md
  - Learn from a simulator:
      - Learning: learning.md
      - Policies and methods: learning-methods.md
      - Safe steps: safe.md
  - Check and deploy:
      - Checks and refusals: checks.md
      - Margins and reports: margins.md
      - Export to C: export.md
  - Many designs:
      - Stacks: stacks.md
      - On a GPU: gpu.md
      - Sweeps and executors: sweeps.md
  - Reference:
      - Command line: command-line.md
      - File formats: files.md
      - Python API: reference.md
      - Python API for research: reference-research.md
      - Limits: limits.md
  - Background:
      - Benchmarks: benchmarks.md
      - The two papers: papers.md
      - Architecture: architecture.md
