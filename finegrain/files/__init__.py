"""Reading and writing YAML, tables, pictures and caches."""
