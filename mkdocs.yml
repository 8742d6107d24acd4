site_name: wheelkiln
site_dir: .wheelkiln/site
strict: true
hooks:
  - docs/_site/repository_links.py
  - docs/_site/schema.py
exclude_docs: _site/
theme:
  name: material
  font: false
  features:
    - content.code.copy
    - navigation.sections
plugins:
  - search
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      # GitHub's anchors, so that a link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify
        kwds:
          case: lower
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - One package for yourself: build-command.md
      - Any command: run-command.md
      - Checking any wheel: check-command.md
      - From cibuildwheel: guides/from-cibuildwheel.md
      - Someone else's package: guides/other-packages.md
      - guides/cmake-and-jax.md
      - Merged wheels: guides/merged-wheels.md
      - guides/gpu-examples.md
      - guides/upgrading.md
  - Help:
      - troubleshooting.md
      - glossary.md
      - limits.md
  - Reference:
      - configuration.md
      - Commands: commands.md
      - What a build reads: inputs.md
      - Wheels: wheels.md
      - gpus.md
      - How a build differs from pip's: build-changes.md
      - Runtimes: runtimes.md
      - Old Linux and Arm: platforms.md
      - compile-cache.md
      - Examples and tests: examples-and-tests.md
      - images.md
      - CI: ci.md
      - Changes: changes.md
      - publishing.md
      - Versions: versions.md
      - Release checks: release-checks.md
  - Project:
      - performance.md
      - corpus.md
      - Ports: ports.md
      - Development: development.md
