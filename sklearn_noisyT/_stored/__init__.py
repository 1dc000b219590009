"""What users store: the format versions, and every migration."""
