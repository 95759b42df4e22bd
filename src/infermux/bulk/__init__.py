"""Many requests: `infer_iter`, and resumable runs over files."""
