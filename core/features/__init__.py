"""Reading features as vectors: gather, scatter and reduce, along axes that the caller names."""
