"""What this machine has, or what a host file says another one has."""
