site_name: ambigp
site_description: Gaussian-process classification for ambiguous and structured labels
strict: true
exclude_docs: |
  *.py
  __pycache__/

nav:
  - Home: index.md  # the README; docs/site/pages.py adds it, and the pages under api/
  - The ideas: ideas.md
  - With votes:
      - Votes alone: aggregation.md
      - Crowd votes: crowd.md
      - Raw texts and images: raw-inputs.md
      - Several tags: tags.md
      - Reviewing labels: review.md
      - Planning votes: planning.md
      - Back to Label Studio: label-studio.md
      - Table files: tables.md
      - Tools' exports: exports.md
  - With images or sentences:
      - Images: images.md
      - Sequences: sequences.md
      - Token files: token-files.md
  - With a model of your own:
      - Your own model: own-models.md
      - Predicting: predicting.md
      - Gallery: gallery.md
      - Methods: methods.md
  - For any job:
      - Pretrained encoders: encoders.md
      - Saved models: saved-models.md
      - Large jobs: scaling.md
      - Troubleshooting: troubleshooting.md
  - Evidence:
      - Results: results.md
      - Performance: performance.md
      - Experiments: experiments.md
      - Mathematics: mathematics.md
  - Reference:
      - Overview: reference.md
      - api/estimators.md
      - api/models.md
      - api/kernels.md
      - api/inference.md
      - api/diagnostics.md
      - api/files.md
      - api/commands.md
  - Code map: code-map.md

not_in_nav: /src/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # so that a page asks no other server for anything
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

hooks: [docs/site/pages.py]
watch: [README.md, src]

plugins:
  - search:
      separator: '[\s\-.,:()=\[\]]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/site/docstrings.py]
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false  # one entry may describe several arguments
            docstring_section_style: list
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_source: false
