site_name: fedopt
hooks: [docs/generate.py]
exclude_docs: "*.py"
validation:
  links:
    not_found: info # Pages also link to files of the repository.
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_if_no_docstring: true
            show_source: false
            members_order: source
            inherited_members: true
            filters: ["!^_"]
            docstring_options: {warn_missing_types: false}
