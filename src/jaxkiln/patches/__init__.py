"""Reading, applying, writing and rebasing patches."""
