site_name: flowrl
site_description: Reinforcement learning as lazy iterator plans
strict: true
use_directory_urls: false  # So that the built site can be read from a folder; search needs a server.
exclude_docs: /draw_plans.py
watch: [flowrl]
hooks: [tools/site_hooks.py]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # Or each page would fetch fonts from another host.
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search:
      separator: '[\s\-.,/()=]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, returns_multiple_items: false, returns_named_value: false}
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Start:
      - index.md
      - tutorial.md
      - concepts.md
      - from-sb3.md
      - from-rllib.md
  - Guides:
      - Running:
          - command-line.md
          - results.md
          - checkpoints.md
          - tuning.md
          - comparing.md
          - deploying.md
          - scaling.md
      - Envs and models:
          - environments.md
          - tensor-envs.md
          - models-and-spaces.md
          - multi-agent.md
          - workers.md
      - Algorithms:
          - algorithms.md
          - policy-gradients.md
          - actor-learner.md
          - q-learning.md
          - continuous-control.md
          - offline.md
          - cooperation.md
          - alphazero.md
          - exploration.md
      - Your own:
          - streams.md
          - operators.md
          - writing-your-own.md
          - recipes.md
  - Reference:  # tools/site_hooks.py makes these pages.
      - reference/commands.md
      - Settings: []
      - reference/running.md
      - reference/algorithms.md
      - reference/policies.md
      - reference/operators.md
      - reference/streams.md
      - reference/workers.md
      - reference/data.md
      - reference/configs.md
      - reference/testing.md
  - Background:
      - benchmarks.md
      - returns.md
      - fast-path.md
      - faults.md
      - architecture.md
