"""The manual is tested: its examples run, its links resolve and its commands exist."""
