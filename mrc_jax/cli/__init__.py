"""The command line. It parses and prints, and imports JAX only once its options are valid."""
