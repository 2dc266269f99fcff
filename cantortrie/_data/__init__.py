"""Arrays and frames in, checked columns out."""
