"""Long seeded checks of kb on a GPU. They need only kb-run and the standard library."""
