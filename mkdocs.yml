site_name: aioucx
site_description: UCX's messaging model for asyncio, over UDP

theme:
  variant: classic
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - tutorial.md
  - How to:
      - how-to/rpc.md
      - how-to/pubsub.md
      - how-to/groups.md
      - how-to/objects.md
      - how-to/operations.md
      - how-to/compute.md
      - how-to/tls.md
      - how-to/deploy.md
      - how-to/testing.md
      - how-to/stuck.md
      - how-to/incast.md
      - how-to/dask.md
      - how-to/porting.md
      - how-to/from-ucxx.md
  - Topics:
      - topics/promises.md
      - topics/endings.md
      - topics/flow-control.md
      - topics/paths.md
      - topics/epochs.md
      - topics/selection.md
      - topics/performance.md
      - topics/builds.md
      - topics/security.md
  - Reference:
      - reference/api.md
      - reference/sync.md
      - reference/services.md
      - reference/settings.md
      - reference/command-line.md
      - reference/errors.md
      - reference/counters.md
      - reference/trace.md
      - reference/limits.md
      - reference/wire.md
      - glossary.md
  - Development:
      - architecture.md
      - contributing.md
