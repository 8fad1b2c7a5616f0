# The quick part of `make lint`, with the versions that make installed.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, pyi, markdown]
      - id: docstrings
        name: public arguments are documented
        entry: .venv/bin/python -m tools.docstrings
        language: system
        files: ^jaxrl/
        pass_filenames: false
