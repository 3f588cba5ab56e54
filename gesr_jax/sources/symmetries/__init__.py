"""Detection of the symmetries that let a table be written in fewer columns."""
