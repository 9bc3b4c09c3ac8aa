# For scripts/docs. It reads the package's sources and stubs, and imports nothing.
site_name: tensorbroker for Python
docs_dir: python
site_dir: ../../build/reference/python
use_directory_urls: false
theme: readthedocs
plugins:
  - mkdocstrings:
      handlers:
        python:
          paths: [../../client/python]
          options:
            allow_inspection: false
            filters: public
            inherited_members: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
