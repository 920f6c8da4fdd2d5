"""Speed, memory and quality, measured through the commands. docs/figures.md says how to run each module."""
