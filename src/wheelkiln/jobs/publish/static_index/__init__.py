"""The static package index that `invoke index` writes."""
