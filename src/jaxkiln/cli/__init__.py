"""Front ends: Invoke tasks, and what they print."""
