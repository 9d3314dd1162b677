"""Pure, jittable building blocks. Nothing here touches the host."""
