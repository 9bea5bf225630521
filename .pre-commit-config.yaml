# `pre-commit install` turns these on. They use the same pinned tools as CI.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and import-linter
        language: system
        entry: python3 kiln nox -s lint
        files: (\.py|^kiln|^pyproject\.toml)$
        pass_filenames: false
      - id: reference
        name: the generated pages of docs/reference/ are current
        language: system
        entry: python3 kiln nox -s reference
        files: ^(src/jaxkiln/(config/settings\.py|cli/)|configs/data/causes/|noxfile\.py)
        pass_filenames: false
