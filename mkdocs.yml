site_name: finegrain
site_description: Fine-grained out-of-distribution detection for images
site_dir: out/manual
use_directory_urls: false # So that the site opens from a folder.
theme: {name: readthedocs, highlightjs: false}
markdown_extensions: [tables, pymdownx.superfences]
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options: {show_source: false, show_root_toc_entry: false, show_bases: false, filters: public}
nav:
  - index.md
  - I want a detector:
      - tutorial.md
      - counting-tutorial.md
      - fitting.md
      - unlabelled.md
      - deploying.md
      - discovering.md
      - counting.md
      - upkeep.md
      - boxes.md
      - serving.md
      - thresholds.md
      - results.md
  - I want to compare methods:
      - study-tutorial.md
      - hierarchies.md
      - recipes.md
      - studies.md
      - methods.md
      - scores.md
      - metrics.md
      - python.md
      - method-results.md
  - Reference:
      - your-data.md
      - commands.md
      - functions.md
      - speed.md
      - architecture.md
