"""Who is eligible, which arms are open, and each stage's arrays."""
