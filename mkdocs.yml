site_name: fastcbow
site_dir: build/manual
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: google
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
nav:
  - Overview: index.md
  - Guides: [tutorial.md, texts.md, recommending.md, graphs.md, migrating.md]
  - Reference: [api.md, corpus.md, training.md, classifier.md, vectors.md, cli.md, formats.md, cuda.md, cluster.md, limits.md]
  - Background: [models.md, quality.md, performance.md, design.md]
