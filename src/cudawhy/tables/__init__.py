"""Cards, builds, drivers, toolkits and codes, and their arithmetic."""
