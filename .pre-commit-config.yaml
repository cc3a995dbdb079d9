# The hooks run the tools of the active environment, so that they have the versions in constraints.txt.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: unsupported
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: unsupported
        types_or: [python, pyi]
      - id: mypy
        name: mypy
        entry: mypy
        language: unsupported
        files: ^(recbench|plugins)/.*\.pyi?$
        pass_filenames: false
      - id: import-linter
        name: import-linter
        entry: lint-imports
        language: unsupported
        files: ^(recbench|plugins)/.*\.py$
        pass_filenames: false
