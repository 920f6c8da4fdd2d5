"""The pipelines that make datasets."""
