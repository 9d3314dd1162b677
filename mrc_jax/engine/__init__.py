"""Sources of samples, and the one reduction that runs a kernel over them on every device."""
