"""The base-b grid: embedding, trie and coding divergence."""
