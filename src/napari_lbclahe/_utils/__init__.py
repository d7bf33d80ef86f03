"""Infrastructure with no dependency on image types: threads, files, JIT compilation and checks."""
