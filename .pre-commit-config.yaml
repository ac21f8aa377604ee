repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and the import layers
        entry: python3 dev lint
        language: system
        files: (\.py|^dev|^pyproject\.toml)$
        pass_filenames: false
