"""Products with CSR matrices that never make them dense."""
