"""Two runs of a model: which layers belong together, and where their values part."""
