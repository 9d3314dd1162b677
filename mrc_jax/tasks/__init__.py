"""Tasks check their input, drive the kernel and return frozen results. They never print."""
