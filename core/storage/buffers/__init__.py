"""Buffer files: their trailers, their mappings and their locks."""
