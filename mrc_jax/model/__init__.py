"""The mathematical objects: dictionaries, coefficients, their geometry and proved bounds."""
