"""qfuse's benchmark: `python -m bench`. README.md describes its use and its method."""
