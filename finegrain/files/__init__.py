"""Reading and writing: YAML, tables, pictures, caches and the errors that name their faults."""
