"""Stand-ins for NVIDIA's downloads, in its layout and under its paths."""
